// The filters and the buttons, and starting the page.

const MOST_CLASSES_LISTED = 1000;

const gallery = new Gallery(place => viewer.open(place));
const viewer = new Viewer(gallery);
let matrixCell = null;  // The known class and the answer of the cell that was clicked.

/** Count the images by each key that `keysOf` gives. */
function tally(keysOf) {
  const counts = new Map();
  for (const item of items) for (const key of keysOf(item)) counts.set(key, (counts.get(key) ?? 0) + 1);
  return counts;
}

/** Fill a menu with pairs of a text and a test. Return a function that gives the chosen test. */
function fillMenu(menu, entries) {
  menu.append(...entries.map(([text]) => element("option", {}, text)));
  menu.onchange = applyFilters;
  return () => entries[menu.selectedIndex][1];
}

const titled = (title, test) => [`${title} (${counted(items.filter(test).length)})`, test];
const isMistake = item => item.known && !item.error && !sameLabels(item.known, item.answer);
const isCorrected = item => corrections.of(item) && !sameLabels(corrections.of(item), item.known ?? item.answer);
const kinds = [
  [about.groups[0], item => item.group === 0],
  ["All mistakes", isMistake],
  ["Unsure", item => item.unsure],
  ["Failed", item => item.error],
];
const chosenKind = fillMenu(byId("show"), [
  ["All images", () => true],
  ...kinds.filter(([, test]) => items.some(test)).map(kind => titled(...kind)),
  ["Not yet reviewed", item => !corrections.of(item)],
  ["Reviewed", item => corrections.of(item)],
  ["Corrected", isCorrected],
]);
const commonest = [...tally(item => item.answer)].sort((a, b) => b[1] - a[1]).slice(0, MOST_CLASSES_LISTED);
const chosenClass = fillMenu(byId("class"), [
  ["Any answer", () => true],
  ...commonest.map(([label, count]) => [`${label} (${counted(count)})`, item => item.answer.includes(label)]),
]);

function applyFilters() {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const tests = [chosenKind(), chosenClass(), item => words.every(word => item.searchText.includes(word))];
  if (matrixCell) tests.push(item => item.known?.[0] === matrixCell.known && item.answer[0] === matrixCell.answer);
  gallery.show(items.filter(item => tests.every(test => test(item))));
}

/** Show the pictures of one cell of the matrix, and no other filter's. With null, show all again. */
function showCell(cell, button) {
  matrixCell = cell;
  document.querySelector("#matrix [aria-pressed]")?.removeAttribute("aria-pressed");
  byId("cell").hidden = !cell;
  if (cell) {
    button.ariaPressed = "true";
    byId("cell").textContent = `Known as ${cell.known}, taken for ${cell.answer} ✕`;
    byId("filter").value = "";
    byId("show").selectedIndex = byId("class").selectedIndex = 0;
  }
  applyFilters();
  gallery.focus();
  byId("pictures").scrollIntoView();
}

function refresh() {
  const reviewed = items.filter(item => corrections.of(item));
  byId("reviewed").textContent = `${counted(reviewed.length)} reviewed, ${counted(reviewed.filter(isCorrected).length)} corrected`;
  byId("undo").disabled = !corrections.canUndo;
  byId("save").disabled = !reviewed.length && !hasTruth;
  byId("warning").hidden = !corrections.areAtRisk;
  gallery.refresh();
  viewer.refresh();
}

/** Return a handler that does something to the chosen images, and then lets go of them. */
const forChosen = action => (...more) => {
  action(gallery.chosen, ...more);
  gallery.deselect();
};
const confirmChosen = byId("confirm").onclick = forChosen(chosen => corrections.confirm(chosen));
const keepChosen = byId("keep").onclick = forChosen(chosen => corrections.keepKnown(chosen));
const clearChosen = byId("clear").onclick = forChosen(chosen => corrections.clear(chosen));
const giveChosen = forChosen((chosen, label, wanted) => corrections.give(chosen, label, wanted));
const bulkBox = addClassBox(byId("bulk-box"), giveChosen, () => gallery.focus());

document.addEventListener("keydown", event => viewer.isOpen || event.defaultPrevented || handleKey(event, {
  c: confirmChosen,
  k: keepChosen,
  Delete: clearChosen,
  z: () => corrections.undo(),
  Escape: () => gallery.deselect(),
  ArrowLeft: () => gallery.focus(),
  ArrowRight: () => gallery.focus(),
  e: () => {
    gallery.select(gallery.chosen);
    bulkBox.focus();
  },
}));
byId("filter").oninput = applyFilters;
byId("cell").onclick = () => showCell(null);
byId("undo").onclick = () => corrections.undo();
byId("save").onclick = saveCsv;
corrections.addEventListener("change", refresh);
addEventListener("beforeunload", event => corrections.areAtRisk && event.preventDefault());

if (about.curves) {
  byId("figures")?.prepend(
    ...about.isMultiLabel ? [] : confusionMatrix(showCell),
    ...calibrationCurve(about.curves.calibration),
    ...coverageCurve(about.curves.coverage));
}
byId("keep").hidden = !hasTruth;
byId("tools").hidden = byId("grid-keys").hidden = false;
applyFilters();
refresh();
