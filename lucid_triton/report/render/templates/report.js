const table = document.getElementById("cases");
const filters = document.getElementById("filters");
const cases = [...table.tBodies];

function show(body, open) {
  body.rows[1].hidden = !open;
  body.querySelector("button").setAttribute("aria-expanded", open);
}

function filter() {
  const { words, direction, group, lost, shown } = filters.elements;
  const wanted = words.value.toLowerCase().split(/\s+/);
  for (const body of cases) {
    const data = body.dataset;
    body.hidden = !(
      wanted.every((word) => data.words.toLowerCase().includes(word)) &&
      ["", data.direction].includes(direction.value) &&
      ["", data.group].includes(group.value) &&
      (!lost.checked || "lost" in data)
    );
  }
  shown.value = `${cases.filter((body) => !body.hidden).length} of ${cases.length} cases`;
}

function sort(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const order = (...bodies) => {
    const [a, b] = bodies.map((body) => body.rows[0].cells[heading.cellIndex]);
    const [x, y] = [a.dataset.value, b.dataset.value];
    if (x && y) return sign * (x - y);
    if (x || y) return x ? -1 : 1; // cells without a figure go last, either way
    return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
  };
  table.append(...[...cases].sort(order));
}

function reveal(hash) {
  const body = cases.find((candidate) => `#${candidate.id}` === hash);
  if (!body) return;
  if (body.hidden) {
    filters.reset();
    filter();
  }
  show(body, true);
  body.scrollIntoView();
}

for (const heading of table.tHead.rows[0].cells) heading.addEventListener("click", () => sort(heading));
for (const body of cases) body.rows[0].addEventListener("click", () => show(body, body.rows[1].hidden));
for (const link of document.querySelectorAll("td a")) link.addEventListener("click", () => reveal(link.hash));
for (const details of document.querySelectorAll("[data-source]")) {
  details.querySelector("pre").textContent = document.getElementById(details.dataset.source).content.textContent;
}
filters.addEventListener("input", filter);
filters.addEventListener("submit", (event) => event.preventDefault());
filter();
reveal(location.hash);
