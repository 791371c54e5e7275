// The grid of pictures: which images it shows, a page of them, and the selection.

const PAGE_SIZE = 48;

class Gallery {
  /** The images that pass the filters. A correction does not take one away until those change. */
  shown = items;
  selected = new Set();
  /** The place in `shown` of the image that the keyboard is on. */
  #cursor = 0;
  #lastPicked = null;
  #figures = new Map();

  constructor(onOpen) {
    this.onOpen = onOpen;
    byId("earlier").onclick = () => this.#turnPage(-1);
    byId("later").onclick = () => this.#turnPage(1);
    byId("select-page").onclick = () => this.select(this.#figures.keys());
    byId("select-all").onclick = () => this.select(this.shown);
    byId("deselect").onclick = () => this.deselect();
  }

  /** The images that an action is for: the selected, or else the one that the keyboard is on. */
  get chosen() {
    if (this.selected.size) return [...this.selected];
    return byId("gallery").contains(document.activeElement) ? [this.shown[this.#cursor]] : [];
  }

  get #pageStart() {
    return this.#cursor - this.#cursor % PAGE_SIZE;
  }

  /** Show other images. The selection goes, so that no action reaches one that is out of sight. */
  show(shown) {
    this.shown = shown;
    this.#cursor = 0;
    this.#lastPicked = null;
    this.selected.clear();
    this.#drawPage();
  }

  moveTo(place) {
    if (!this.shown.length) return;
    this.#cursor = Math.max(0, Math.min(this.shown.length - 1, place));
    if (!this.#figures.has(this.shown[this.#cursor])) this.#drawPage();
    this.#figures.get(this.shown[this.#cursor]).focus();
  }

  focus() {
    this.moveTo(this.#cursor);
  }

  select(more) {
    for (const item of more) this.selected.add(item);
    this.refresh();
  }

  deselect() {
    this.selected.clear();
    this.refresh();
  }

  /** Bring the captions and the counts up to date. */
  refresh() {
    for (const [item, figure] of this.#figures) {
      figure.classList.toggle("reviewed", Boolean(corrections.of(item)));
      figure.querySelector("input").checked = this.selected.has(item);
      figure.querySelector(".state").replaceChildren(...stateOf(item));
    }
    byId("actions").hidden = !this.selected.size;
    byId("selected").textContent = `${counted(this.selected.size)} selected`;
  }

  #turnPage(step) {
    this.moveTo(this.#pageStart + step * PAGE_SIZE);
    byId("pictures").scrollIntoView();
  }

  #drawPage() {
    const {shown} = this, start = this.#pageStart, page = shown.slice(start, start + PAGE_SIZE);
    this.#figures = new Map(page.map((item, n) => [item, this.#figure(item, start + n)]));
    byId("gallery").replaceChildren(...page.flatMap((item, n) => [
      ...item.group === page[n - 1]?.group ? [] : [element("h3", {}, about.groups[item.group])],
      this.#figures.get(item),
    ]));
    byId("count").textContent = `${counted(shown.length)} of ${counted(items.length)} images`;
    byId("select-page").hidden = byId("pages").hidden = shown.length <= PAGE_SIZE;
    byId("select-all").textContent = `Select all ${counted(shown.length)}`;
    byId("select-all").disabled = !shown.length;
    byId("page").textContent = `${counted(start + 1)} to ${counted(start + page.length)}`;
    byId("earlier").disabled = start === 0;
    byId("later").disabled = start + PAGE_SIZE >= shown.length;
    this.refresh();
  }

  #figure(item, place) {
    const answer = item.error
      ? [element("span", {className: "bad"}, item.error)]
      : [element("b", {}, listed(item.answer)), item.answer.length === 1 ? ` ${scoreText(item.top[0][1])}` : ""];
    const caption = element("figcaption", {}, ...answer,
      item.unsure ? element("span", {className: "bad"}, " unsure") : "",
      element("div", {className: "state"}), element("div", {className: "quiet"}, item.path));
    const box = element("input", {type: "checkbox", tabIndex: -1, ariaLabel: `Select ${item.path}`});
    const frame = element("div", {className: "frame"}, pictureOf(item));
    const figure = element("figure", {tabIndex: 0}, frame, box, caption);
    figure.addEventListener("focusin", () => this.#cursor = place);
    figure.onclick = event => {
      if (event.target === box || event.shiftKey || event.ctrlKey || event.metaKey) this.#pick(place, event.shiftKey);
      else if (frame.contains(event.target)) this.onOpen(place);
    };
    figure.onkeydown = event => handleKey(event, {
      ArrowLeft: () => this.moveTo(place - 1),
      ArrowRight: () => this.moveTo(place + 1),
      ArrowUp: () => this.moveTo(this.#neighbour(place, -1)),
      ArrowDown: () => this.moveTo(this.#neighbour(place, 1)),
      Enter: () => this.onOpen(place),
      " ": () => this.#pick(place, event.shiftKey),
    });
    return figure;
  }

  #pick(place, isRange) {
    const from = this.#lastPicked, item = this.shown[place];
    this.#lastPicked = place;
    if (isRange && from !== null) this.select(this.shown.slice(Math.min(from, place), Math.max(from, place) + 1));
    else if (this.selected.delete(item)) this.refresh();
    else this.select([item]);
  }

  /** Return the place of the picture above or below. At the page's edge, go on to the next page. */
  #neighbour(place, step) {
    const column = at => this.#figures.get(this.shown[at])?.offsetLeft;
    let other = place + step;
    while (column(other) !== undefined && column(other) !== column(place)) other += step;
    return other;
  }
}
