// Small helpers for the page. page.py joins these files into one module, so they share their names.

const byId = id => document.getElementById(id);
const counted = number => number.toLocaleString("en");
const percent = share => `${(100 * share).toFixed(1)}%`;

/** Make an element. Children that are strings become text, and never markup. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Call the handler of the key that was pressed, unless the user is typing or it is a shortcut. */
function handleKey(event, handlers) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const isTyping = event.target.matches("select, input:not([type=checkbox])");
  const isShortcut = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
  if (isTyping || isShortcut || !Object.hasOwn(handlers, key)) return;
  event.preventDefault();
  handlers[key]();
}
