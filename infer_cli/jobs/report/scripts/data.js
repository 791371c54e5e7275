// The results that page.py wrote, and their pictures.

const {about, rows} = JSON.parse(byId("data").textContent);
const labelOf = index => about.labels[index] ?? String(index);

/** One result. `answer` and `known` are lists of labels, and `known` is null without truth. */
class Item {
  constructor([path, id, group, scores, given, unsure, known = null, error = null], number) {
    Object.assign(this, {path, id, group, scores, unsure, error, number});
    this.answer = Array.from({length: given}, (_, rank) => labelOf(scores[2 * rank]));
    this.known = known && known.map(labelOf);
  }

  /** The best classes, as pairs of a label and a score. */
  get top() {
    const {scores} = this;
    return Array.from({length: scores.length / 2}, (_, n) => [labelOf(scores[2 * n]), scores[2 * n + 1]]);
  }

  get searchText() {
    const state = this.error ? ["failed", this.error] : this.unsure ? ["unsure"] : [];
    return this.text ??= [this.path, ...this.answer, ...this.known ?? [], ...state].join(" ").toLowerCase();
  }
}

/** In the order in which they are worth a look. */
const items = rows.map((row, number) => new Item(row, number));
const hasTruth = items.some(item => item.known);

const embedded = new Map([...byId("gallery").children].map(
  figure => [Number(figure.dataset.number), figure.querySelector("img").src]));

const sameLabels = (a, b) => a.length === b.length && a.every(label => b.includes(label));
const listed = labels => labels.join("; ") || "no label";
const scoreText = score => score === null ? "" : score.toFixed(3);

/** Return the address of an image's own file, or null unless the page itself is a file. */
function originalOf(item) {
  if (location.protocol !== "file:" || item.error) return null;
  const isWindows = /^\/[A-Za-z]:\//.test(location.pathname);
  const parts = item.path.split(isWindows ? /[\\/]/ : "/").map(
    part => encodeURIComponent(part).replace(/%5Cx([0-9a-f]{2})/g, "%$1"));
  const path = parts.join("/").replace(/^([A-Za-z])%3A\//, "/$1:/");
  // Two slashes at the start would name another machine.
  return path.startsWith("//") ? null : path.startsWith("/") ? path : about.workingFolder + path;
}

/** Make an image's picture: the page's copy, or else its own file if that can be shown. */
function pictureOf(item) {
  const absent = element("span", {className: "quiet"}, "no picture");
  const src = embedded.get(item.number) ?? originalOf(item);
  if (!src) return absent;
  const image = element("img", {alt: "", loading: "lazy", decoding: "async", src});
  image.onerror = () => image.replaceWith(absent);
  return image;
}

/** As `pictureOf`, but a small copy gives way to the image's own file once that has loaded. */
function largePictureOf(item) {
  const picture = pictureOf(item), src = originalOf(item);
  picture.onload = () => {
    const isSmall = Math.max(picture.naturalWidth, picture.naturalHeight) <= about.smallSide;
    if (!src || !isSmall || !embedded.has(item.number)) return;
    const original = element("img", {alt: "", src, onload: () => picture.replaceWith(original)});
  };
  return picture;
}
