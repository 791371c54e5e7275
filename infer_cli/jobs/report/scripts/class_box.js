// A box in which to type a class. It suggests the model's, and takes new ones too.

const MOST_SUGGESTIONS = 30;

/** Every class by its name in lower case. */
const knownNames = new Map();
const rememberName = label => knownNames.has(label.toLowerCase()) || knownNames.set(label.toLowerCase(), label);
about.labels.forEach(rememberName);
items.forEach(item => corrections.of(item)?.forEach(rememberName));

function suggestionsFor(text) {
  const matches = [...knownNames].filter(([name]) => name.includes(text));
  matches.sort(([a], [b]) => b.startsWith(text) - a.startsWith(text));
  return matches.slice(0, MOST_SUGGESTIONS).map(([, value]) => element("option", {value}));
}

/** Put a box in `holder`, and return its input. `onChoice` gets a label, and whether it is wanted. */
function addClassBox(holder, onChoice, onLeave) {
  const list = element("datalist", {id: `${holder.id}-classes`});
  const input = element("input", {placeholder: "Type a class", ariaLabel: "Class", autocomplete: "off"});
  const add = element("button");
  const remove = element("button", {type: "button", hidden: !about.isMultiLabel}, "Remove");
  const form = element("form", {className: "class-box"}, input, add, remove, list);
  input.setAttribute("list", list.id);

  function typed() {
    const text = input.value.trim();
    return about.labels.includes(text) ? text : knownNames.get(text.toLowerCase()) ?? escapedName(text);
  }

  function update() {
    const isNew = typed() && !knownNames.has(typed().toLowerCase());
    add.textContent = `${about.isMultiLabel ? "Add" : "Set"}${isNew ? " new class" : ""}`;
    list.replaceChildren(...suggestionsFor(input.value.trim().toLowerCase()));
  }

  function finish(label, wanted) {
    if (label && wanted) rememberName(label);
    input.value = "";
    update();
    onLeave();
    if (label) onChoice(label, wanted);
  }

  input.oninput = update;
  input.onkeydown = event => {
    if (event.key !== "Escape") return;
    event.preventDefault();
    finish("");
  };
  form.onsubmit = event => {
    event.preventDefault();
    finish(typed(), true);
  };
  remove.onclick = () => finish(typed(), false);
  update();
  holder.append(form);
  return input;
}
