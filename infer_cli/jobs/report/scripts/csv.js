// Saving the classes as a truth file. Its escaping is that of jobs/writers/csv.py.

const hexEscaped = text => [...new TextEncoder().encode(text)].map(
  byte => `\\x${byte.toString(16).padStart(2, "0")}`).join("");

/** Escape a name that the user typed, as page.py has escaped all the others. */
const escapedName = name => name.replace(/[\p{Cc}\u2028\u2029\ufeff]|\\(?=x[0-9a-f]{2})/gu, hexEscaped);

function csvCell(text) {
  text = text.replace(/^\s+|\s+$/g, hexEscaped);  // A reader would drop them.
  if (/^[-=+@']/.test(text)) text = `'${text}`;  // A spreadsheet would take it for a formula.
  return /[",;|#]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** The images whose class is not just the model's guess: the reviewed, and the known. */
const itemsToSave = () => items.filter(item => corrections.of(item) ?? item.known);

function saveCsv() {
  const lines = itemsToSave().map(item => {
    const labels = corrections.current(item);
    const cell = about.isMultiLabel ? labels.map(label => label.replace(/;/g, hexEscaped)).join(";") : labels[0];
    return `${csvCell(item.path)},${csvCell(cell)}\n`;
  });
  // The byte order mark tells Excel that it is UTF-8.
  const header = `\ufeffpath,${about.isMultiLabel ? "labels" : "label"}\n`;
  const href = URL.createObjectURL(new Blob([header, ...lines.sort()], {type: "text/csv"}));
  element("a", {href, download: about.csvName}).click();
  corrections.areAtRisk = false;
}
