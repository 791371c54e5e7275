// The confusion matrix, and the curves of calibration and coverage. They show the model's results
// against the known classes, without the user's corrections.

const MOST_IN_MATRIX = 20;
const PLOT = {left: 46, top: 10, width: 290, height: 200};

const chartSection = (title, explanation, chart) => element(
  "section", {}, element("h2", {}, title), element("p", {className: "quiet"}, explanation), chart);

/** Return the matrix, or nothing. `onCell` gets a cell's known class and answer, and its button. */
function confusionMatrix(onCell) {
  const counts = new Map(), totals = new Map(), present = new Set();
  for (const {known, answer} of items.filter(item => item.known && !item.error)) {
    const pair = JSON.stringify([known[0], answer[0]]);
    counts.set(pair, (counts.get(pair) ?? 0) + 1);
    totals.set(known[0], (totals.get(known[0]) ?? 0) + 1);
    present.add(known[0]).add(answer[0]);
  }
  if (!present.size) return [];
  const order = new Map(about.labels.map((label, index) => [label, index]));
  const labels = mostConfused(counts).sort((a, b) => (order.get(a) ?? a) - (order.get(b) ?? b));

  function cell(known, answer) {
    const count = counts.get(JSON.stringify([known, answer])) ?? 0;
    const title = `known as ${known}, taken for ${answer}: ${counted(count)}`;
    const button = element("button", {title, ariaLabel: title, disabled: !count}, count ? counted(count) : "");
    button.style.setProperty("--hue", known === answer ? "var(--good)" : "var(--bad)");
    button.style.setProperty("--share", percent(count && 0.1 + 0.45 * count / totals.get(known)));
    button.onclick = () => onCell({known, answer}, button);
    return element("td", {}, button);
  }

  const heading = (label, scope) => element("th", {scope, title: label}, element("span", {}, label));
  const table = element("table", {id: "matrix"},
    element("tr", {}, element("td"), ...labels.map(label => heading(label, "col"))),
    ...labels.map(known => element("tr", {}, heading(known, "row"), ...labels.map(answer => cell(known, answer)))));
  const part = present.size > labels.length ? ` These are the ${labels.length} most confused of ${counted(present.size)} classes.` : "";
  const explanation = `Rows are known classes, and columns the model's answers. Click a cell to see its pictures.${part}`;
  const chart = element("div", {className: "scroll"}, table);
  return [chartSection("Confusion matrix", explanation, chart)];
}

/** Return as many classes as fit, beginning with those of the commonest mistakes. */
function mostConfused(counts) {
  const pairs = [...counts].map(([pair, count]) => [JSON.parse(pair), count]);
  const isMistake = ([known, answer]) => known !== answer;
  pairs.sort(([a, aCount], [b, bCount]) => isMistake(b) - isMistake(a) || bCount - aCount);
  return [...new Set(pairs.flatMap(([pair]) => pair))].slice(0, MOST_IN_MATRIX);
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** Draw points, each with `x`, `y`, `radius` and `title`. Both axes end at 1, and x starts at 0. */
function plot(points, {name, xTitle, yTitle, lowestY = 0, withDiagonal = false}) {
  const {left, top, width, height} = PLOT, ticks = [0, 0.25, 0.5, 0.75, 1];
  const x = value => left + value * width, y = value => top + height * (1 - value) / (1 - lowestY);
  const line = (className, pairs) => shape("polyline", {class: className, points: pairs.map(([a, b]) => `${x(a)},${y(b)}`).join(" ")});
  const tickText = value => `${Number((100 * value).toFixed(1))}%`;
  return shape("svg", {viewBox: "0 0 355 250", role: "img", "aria-label": name},
    ...ticks.flatMap(tick => {
      const level = lowestY + tick * (1 - lowestY);
      return [
        line("grid", [[tick, lowestY], [tick, 1]]), line("grid", [[0, level], [1, level]]),
        shape("text", {x: x(tick), y: top + height + 16}, tickText(tick)),
        shape("text", {x: left - 17, y: y(level) + 4}, tickText(level)),
      ];
    }),
    shape("text", {x: x(0.5), y: 245}, xTitle),
    shape("text", {transform: `translate(9 ${top + height / 2}) rotate(-90)`}, yTitle),
    withDiagonal ? line("ideal", [[0, 0], [1, 1]]) : "",
    line("curve", points.map(point => [point.x, point.y])),
    ...points.map(point => shape("circle", {cx: x(point.x), cy: y(point.y), r: point.radius}, shape("title", {}, point.title))));
}

function calibrationCurve(bins) {
  if (!bins.length) return [];
  const most = Math.max(...bins.map(bin => bin.images));
  const points = bins.map(({score, accuracy, images}) => ({
    x: score, y: accuracy, radius: 2.5 + 5 * Math.sqrt(images / most),
    title: `${counted(images)} with a mean score of ${scoreText(score)}: ${percent(accuracy)} right`,
  }));
  const chart = plot(points, {name: "Calibration curve", xTitle: "score", yTitle: "share that is right", withDiagonal: true});
  return [chartSection("Calibration", "Below the dashed line, the model is surer than it should be.", chart)];
}

function coverageCurve(limits) {
  if (!limits.length) return [];
  const points = limits.map(({min_score, coverage, accuracy}) => ({
    x: coverage, y: accuracy, radius: 3.5,
    title: `--min-score ${min_score} keeps ${percent(coverage)}, of which ${percent(accuracy)} are right`,
  }));
  const lowestY = Math.min(0.8, Math.floor(5 * Math.min(...points.map(point => point.y))) / 5);
  const chart = plot(points, {name: "Coverage curve", xTitle: "images kept", yTitle: "accuracy of those", lowestY});
  return [chartSection("Coverage", "Each point is a --min-score. A higher one keeps fewer images.", chart)];
}
