// One image at a time, larger, with its runners-up.

class Viewer {
  #dialog = byId("viewer");
  #place = 0;

  constructor(gallery) {
    this.gallery = gallery;
    const classBox = addClassBox(
      byId("viewer-box"), (label, wanted) => this.#give(label, wanted), () => this.#dialog.focus());
    const confirm = () => this.#thenNext(() => corrections.confirm([this.#item]));
    const keep = () => this.#item.known && this.#thenNext(() => corrections.keepKnown([this.#item]));
    const clear = () => corrections.clear([this.#item]);
    const digits = [..."123456789"].map(digit => [digit, () => byId("choices").children[digit - 1]?.click()]);
    const keys = {
      ArrowLeft: byId("previous").onclick = () => this.#moveTo(this.#place - 1),
      ArrowRight: byId("next").onclick = () => this.#moveTo(this.#place + 1),
      c: byId("confirm-one").onclick = confirm,
      k: byId("keep-one").onclick = keep,
      Delete: byId("clear-one").onclick = clear,
      z: byId("undo-one").onclick = () => this.#undo(),
      e: () => classBox.focus(),
      ...Object.fromEntries(digits),
    };
    // A button that is redrawn or disabled loses the focus, so the whole document is listened to.
    document.addEventListener("keydown", event => this.isOpen && handleKey(event, keys));
    byId("close").onclick = () => this.#dialog.close();
    this.#dialog.onclick = event => {
      if (event.target === this.#dialog) this.#dialog.close();  // That is its backdrop.
    };
    this.#dialog.onclose = () => gallery.moveTo(this.#place);
    byId("keep-one").hidden = byId("keep-key").hidden = !hasTruth;
  }

  get isOpen() {
    return this.#dialog.open;
  }

  get #item() {
    return this.gallery.shown[this.#place];
  }

  open(place) {
    this.#dialog.showModal();
    this.#dialog.focus();
    this.#moveTo(place);
  }

  refresh() {
    if (!this.isOpen) return;
    const item = this.#item, count = this.gallery.shown.length, top = item.top;
    const others = new Set([...item.known ?? [], ...corrections.of(item) ?? []]);
    top.forEach(([label]) => others.delete(label));
    const choices = [...top, ...[...others].map(label => [label, null])];
    byId("choices").replaceChildren(...choices.map((choice, rank) => this.#choice(...choice, rank)));
    byId("state").replaceChildren(element("div", {className: "bad"}, item.error ?? (item.unsure ? "unsure" : "")), ...stateOf(item));
    byId("name").textContent = item.path;
    byId("position").textContent = `${counted(this.#place + 1)} of ${counted(count)}`;
    byId("previous").disabled = this.#place === 0;
    byId("next").disabled = this.#place === count - 1;
    byId("confirm-one").disabled = Boolean(item.error);
    byId("keep-one").disabled = !item.known;
    byId("clear-one").disabled = !corrections.of(item);
    byId("undo-one").disabled = !corrections.canUndo;
  }

  #choice(label, score, rank) {
    const item = this.#item;
    const isOn = (about.isMultiLabel ? corrections.current(item) : corrections.of(item) ?? []).includes(label);
    const button = element("button", {ariaPressed: String(isOn), onclick: () => this.#give(label, !(about.isMultiLabel && isOn))},
      element("kbd", {hidden: rank >= 9}, String(rank + 1)), element("span", {}, label), element("span", {}, scoreText(score)));
    if (about.givesProbabilities) button.style.setProperty("--score", percent(score ?? 0));
    return button;
  }

  /** One class settles an image. With several labels there may be more to change. */
  #give(label, wanted) {
    const give = () => corrections.give([this.#item], label, wanted);
    if (about.isMultiLabel) give();
    else this.#thenNext(give);
  }

  #thenNext(action) {
    action();
    this.#moveTo(this.#place + 1);
  }

  /** Go back to the image whose change is undone. */
  #undo() {
    const place = this.gallery.shown.indexOf(corrections.undo()[0]);
    if (place >= 0) this.#moveTo(place);
  }

  #moveTo(place) {
    this.#place = Math.max(0, Math.min(this.gallery.shown.length - 1, place));
    byId("large").replaceChildren(largePictureOf(this.#item));
    this.refresh();
  }
}
