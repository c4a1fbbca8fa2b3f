const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// In a notebook's frame, a link to a section would load the notebook.
for (const link of all("nav a")) {
  link.onclick = (event) => {
    event.preventDefault();
    document.getElementById(link.hash.slice(1)).scrollIntoView();
  };
}

for (const heading of all(".list th")) {
  heading.tabIndex = 0;
  heading.onkeydown = (event) => event.key === "Enter" && heading.click();
  heading.onclick = () => {
    const numeric = heading.matches(".number"), body = heading.closest("table").tBodies[0];
    const order = heading.ariaSort ? heading.ariaSort === "descending" : !numeric;
    const text = (row) => row.cells[heading.cellIndex].textContent;
    const number = (row) => parseFloat(text(row).replace(/[,<]/g, ""));
    const compare = numeric
      ? (a, b) => number(a) - number(b)
      : (a, b) => text(a).localeCompare(text(b), undefined, { numeric: true });
    const rows = [...body.rows].filter(text).sort((a, b) => (order ? 1 : -1) * compare(a, b));
    body.prepend(...rows);
    for (const other of heading.parentNode.cells) other.ariaSort = null;
    heading.ariaSort = order ? "ascending" : "descending";
  };
}

// Users' text only ever becomes a text node.
function make(tag, attributes = {}, ...children) {
  const svg = ["svg", "rect", "text"].includes(tag);
  const node = svg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function explore({ palette, legend, chance, columns, pairs, featured }) {
  const panel = document.getElementById("detail"), search = document.getElementById("search");
  const place = new Map(columns.map((column, j) => [column.name, j]));
  pairs = pairs.map(([i, j, linked, information, value, lower, upper, n, direction, shades]) => (
    { i, j, information, value, lower, upper, n, direction, linked, shades }));
  const pairOf = (a, b) => pairs.find(({ i, j }) => i === Math.min(a, b) && j === Math.max(a, b));

  function show(title, ...parts) {
    const close = make("button", { "aria-label": "Close" }, "×");
    close.onclick = () => (panel.hidden = true);
    panel.replaceChildren(close, make("h3", {}, title), ...parts);
    panel.hidden = false;
  }

  function showPair(a, b) {
    const pair = pairOf(a, b), title = `${columns[a].name} and ${columns[b].name}`;
    if (!pair) return show(title, make("p", {}, "No relation stands out from chance among this many pairs."));
    const figures = `Maximal correlation ${pair.value.toFixed(2)} (${pair.lower.toFixed(2)} to ${pair.upper.toFixed(2)}), `
      + `information ${pair.information.toFixed(3)}, ${pair.direction && pair.direction + ", "}n = ${pair.n.toLocaleString("en")}. `
      + (pair.linked ? "The link is direct." : "There is no direct link.");
    show(title, make("p", {}, figures), pair.shades ? picture(pair) : "Labels that name units are not shown.");
  }

  function showColumn(j) {
    const own = pairs.filter((pair) => pair.i === j || pair.j === j);
    own.sort((a, b) => b.linked - a.linked);
    const rows = own.map((pair) => {
      const other = pair.i + pair.j - j;
      const cells = [columns[other].name, pair.linked ? "direct" : "", pair.information.toFixed(3), pair.value.toFixed(2), pair.direction];
      return make("tr", { "data-pair": `${j} ${other}` }, ...cells.map((text) => make("td", {}, text)));
    });
    const head = make("tr", {}, ...["related to", "link", "information", "correlation", "direction"].map((text) => make("th", {}, text)));
    show(columns[j].name, own.length ? make("table", {}, head, ...rows) : make("p", {}, "It is not clearly related to any column."));
  }

  // With `scores`, which has f and g by column, those are drawn along two edges.
  function picture({ i, j, shades }, scores) {
    const [first, second] = [columns[i], columns[j]];
    // Labels read best down the side.
    const swap = !first.numeric && (second.numeric || first.ticks.length > second.ticks.length);
    const [x, y] = swap ? [second, first] : [first, second];
    const shade = (a, b) => shades.charCodeAt(swap ? a * first.ticks.length + b : b * first.ticks.length + a) - 97;
    let across = [...x.ticks.keys()], up = [...y.ticks.keys()];
    // Each label goes where its rows lie, so that a relation shows as a band.
    const arranged = (own, other, at) => {
      const weight = (a, b) => (at(a, b) ? 2 ** ((at(a, b) - chance) / 2) : 0);
      const sum = (a, scale) => other.reduce((total, b, k) => total + weight(a, b) * scale(k), 0);
      const centre = (a) => Math.round((8 * sum(a, (k) => k)) / (sum(a, () => 1) || 1));
      return own.sort((a, b) => centre(a) - centre(b));
    };
    const [f, g] = swap ? [scores?.[j], scores?.[i]] : [scores?.[i], scores?.[j]], edge = scores ? 48 : 0;
    if (f && !x.numeric) across.sort((a, b) => f[a] - f[b]);
    if (g && !y.numeric) up.sort((a, b) => g[a] - g[b]);
    for (let round = 0; round < 6 && !scores; round++) {
      if (!y.numeric) up = arranged(up, across, (b, a) => shade(a, b));
      if (!x.numeric) across = arranged(across, up, shade);
    }
    const longest = (column) => 7 * Math.max(...column.ticks.map((tick) => tick.length));
    const left = 34 + Math.max(longest(y), x.numeric ? 0 : 0.7 * longest(x) - 40);
    const width = Math.max(470 - left, x.numeric ? 0 : 15 * across.length), height = Math.max(240, y.numeric ? 0 : 14 * up.length);
    const foot = height + (x.numeric ? 40 : 40 + 0.7 * longest(x)), [w, h] = [width / across.length, height / up.length];
    const size = { width: left + width + Math.max(edge + 4, 40), height: foot + 50 + edge };
    const svg = make("svg", { ...size, viewBox: `0 ${-edge} ${size.width} ${size.height}`, class: "picture" });
    const write = (text, a, b, anchor, turn = 0, name = "") => svg.append(
      make("text", { transform: `translate(${a} ${b}) rotate(${turn})`, "text-anchor": anchor, class: name }, text));
    const box = (a, b, width, height, fill) => svg.append(make("rect", { x: a, y: b, width, height, fill }));
    const ticked = (column, k, most) => !column.numeric || k % Math.ceil(column.ticks.length / most) === 0;
    across.forEach((a, k) => {
      up.forEach((b, m) => box(left + k * w, height - (m + 1) * h, w, h, palette[shade(a, b)]));
      if (ticked(x, k, width / (longest(x) + 20))) write(x.ticks[a], left + (k + 0.5) * w, height + 15, x.numeric ? "middle" : "end", x.numeric ? 0 : -45);
    });
    up.forEach((b, m) => ticked(y, m, 8) && write(y.ticks[b], left - 6, height - (m + 0.5) * h + 4, "end"));
    const bars = (values) => {
      const low = Math.min(0, ...values), scale = (edge - 8) / (Math.max(0, ...values) - low || 1);
      return values.map((value) => [6 + scale * (Math.min(value, 0) - low), scale * Math.abs(value)]);
    };
    if (scores) {
      bars(across.map((a) => f[a])).forEach(([from, length], k) => box(left + (k + 0.1) * w, -from - length, 0.8 * w, length, "#7b8794"));
      bars(up.map((b) => g[b])).forEach(([from, length], m) => box(left + width + from, height - (m + 0.9) * h, length, 0.8 * h, "#7b8794"));
    }
    svg.append(make("rect", { x: left, y: 0.5, width, height, class: "frame" }));
    write(x.name, left + width / 2, foot - 4, "middle", 0, "name");
    write(y.name, 13, height / 2, "middle", -90, "name");
    palette.forEach((fill, k) => box(60 + 22 * k - 24 * !k, foot + 12, 22, 12, fill));
    svg.append(make("rect", { x: 36, y: foot + 12, width: 22, height: 12, class: "frame" }));
    for (const [k, text] of Object.entries(legend)) write(text, 71 + 22 * k - 24 * !+k, foot + 40, "middle");
    return svg;
  }

  for (const holder of all("[data-featured]")) {
    const scores = featured[holder.dataset.featured];
    holder.append(picture(pairOf(...Object.keys(scores).map(Number)), scores));
  }

  const heat = document.querySelector(".heat"), order = heat ? all("tbody th", heat).map((th) => +th.dataset.column) : [];
  const cellPair = (cell) => [order[cell.parentNode.sectionRowIndex], order[cell.cellIndex - 1]];
  for (const table of all(".list table").filter((table) => table.rows[0].cells[0].textContent === "x")) {
    for (const row of table.tBodies[0].rows) row.dataset.pair = [0, 1].map((k) => place.get(row.cells[k].textContent)).join(" ");
  }
  document.addEventListener("click", ({ target }) => {
    const { pair, column } = target.closest("[data-pair], [data-column]")?.dataset ?? {};
    const [a, b] = pair?.split(" ").map(Number) ?? (target.matches(".heat td") ? cellPair(target) : [+column, +column]);
    if (a >= 0) a === b ? showColumn(a) : showPair(a, b);
  });
  document.addEventListener("keydown", ({ key }) => key === "Escape" && (panel.hidden = true));
  heat?.addEventListener("mouseover", ({ target }) => {
    if (target.matches("td")) target.title = cellPair(target).map((j) => columns[j].name).join(", ");
  });

  search.hidden = false;
  document.getElementById("names").append(...columns.map(({ name }) => make("option", { value: name })));
  search.oninput = () => {
    const typed = search.value.trim().toLowerCase(), names = columns.map(({ name }) => name.toLowerCase());
    const exact = names.indexOf(typed), hits = names.map((name, j) => (exact < 0 ? name.includes(typed) : j === exact));
    const near = new Set(pairs.filter((p) => p.linked && (hits[p.i] || hits[p.j])).flatMap((p) => [p.i, p.j]));
    const hit = (node) => node.dataset.pair.split(" ").some((j) => hits[j]);
    for (const node of all("main [data-column]")) {
      node.classList.toggle("found", !!typed && hits[node.dataset.column]);
      node.classList.toggle("faint", !hits[node.dataset.column] && !near.has(+node.dataset.column));
    }
    for (const node of all(".graph [data-pair]")) node.classList.toggle("faint", !hit(node));
    for (const row of all(".list tbody tr")) row.hidden = row.dataset.pair ? !hit(row) : hits[place.get(row.cells[0].textContent)] === false;
    const only = hits.indexOf(true);
    panel.hidden = true;
    if (!typed || only < 0 || only !== hits.lastIndexOf(true)) return;
    showColumn(only);
    // Bring it into view in whichever of the graph and the matrix is being looked at.
    for (const node of all(".graph .found, .heat tbody .found")) {
      const { top, bottom } = node.closest(".scroll").getBoundingClientRect();
      if (top < innerHeight && bottom > 0) node.scrollIntoView({ block: "center" });
    }
  };
}

const data = document.getElementById("pictures");
if (data) explore(JSON.parse(data.textContent));
