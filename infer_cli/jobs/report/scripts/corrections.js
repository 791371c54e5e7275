// What the user has said each image is. It is kept in the browser, and can be undone.

class Corrections extends EventTarget {
  /** Lists of labels, by the image's id. Some may be of other reports on the same folder. */
  #labels = new Map();
  /** For each change, what its images had before. */
  #history = [];
  /** Whether there are changes that neither the browser nor a saved CSV holds. */
  areAtRisk = false;

  constructor() {
    super();
    this.#load();
    addEventListener("storage", event => {  // From another tab.
      if (event.key !== about.storageKey) return;
      this.#load();
      this.dispatchEvent(new Event("change"));
    });
  }

  /** Return the labels that the user gave an image, or undefined. */
  of(item) {
    return this.#labels.get(item.id);
  }

  /** Return what an image is now taken to be: the user's word, the known class, or the model's. */
  current(item) {
    return this.of(item) ?? item.known ?? item.answer;
  }

  get canUndo() {
    return this.#history.length > 0;
  }

  /** Give each image the labels that `labelsFor` returns, or with undefined none, as one step. */
  set(chosen, labelsFor) {
    const steps = chosen.map(item => [item, labelsFor(item)]).filter(([item, labels]) => {
      const before = this.of(item);
      return before && labels ? !sameLabels(before, labels) : before !== labels;
    });
    if (!steps.length) return;
    this.#history.push(steps.map(([item]) => [item, this.of(item)]));
    this.#apply(steps);
  }

  confirm(chosen) {
    this.set(chosen.filter(item => !item.error), item => item.answer);
  }

  keepKnown(chosen) {
    this.set(chosen.filter(item => item.known), item => item.known);
  }

  clear(chosen) {
    this.set(chosen, () => undefined);
  }

  /** Make a label the images' class. With several labels, add it, or remove it if not `wanted`. */
  give(chosen, label, wanted = true) {
    this.set(chosen, item => {
      const others = about.isMultiLabel ? this.current(item).filter(other => other !== label) : [];
      return wanted ? [...others, label] : others;
    });
  }

  /** Take back the last step, and return its images. */
  undo() {
    const steps = this.#history.pop() ?? [];
    this.#apply(steps);
    return steps.map(([item]) => item);
  }

  #apply(steps) {
    for (const [{id}, labels] of steps) {
      if (labels) this.#labels.set(id, labels);
      else this.#labels.delete(id);
    }
    this.#store();
    this.dispatchEvent(new Event("change"));
  }

  // Stored as each list of labels with its images' ids, so that 100,000 fit in a browser's quota.

  #store() {
    const ids = new Map();
    for (const [id, labels] of this.#labels) {
      const key = JSON.stringify(labels);
      if (!ids.get(key)?.push(id)) ids.set(key, [id]);
    }
    try {
      const entries = [...ids].map(([key, list]) => [JSON.parse(key), list.join(" ")]);
      localStorage.setItem(about.storageKey, JSON.stringify(entries));
      this.areAtRisk = false;
    } catch {
      this.areAtRisk = true;
    }
  }

  #load() {
    try {
      const entries = JSON.parse(localStorage.getItem(about.storageKey) ?? "[]");
      this.#labels = new Map(entries.flatMap(([labels, ids]) => ids.split(" ").map(id => [id, labels])));
    } catch {
      // Storage is turned off. The first change finds that out too, and warns.
    }
  }
}

const corrections = new Corrections();

/** Describe what the user has said of an image, and any known class that the model disputes. */
function stateOf(item) {
  const lines = [], labels = corrections.of(item);
  if (item.known && (item.error || !sameLabels(item.known, item.answer))) {
    lines.push(element("div", {className: "bad"}, `known as ${listed(item.known)}`));
  }
  if (labels) {
    const verb = sameLabels(labels, item.known ?? item.answer) ? "confirmed as" : "corrected to";
    lines.push(element("div", {className: "good"}, `✓ ${verb} ${listed(labels)}`));
  }
  return lines;
}
