// The searchable list of shards. `_shard_list.py` packs its data. Names are only ever set as text.
"use strict";

const PAGE = 100;
const section = document.getElementById("shards");
const [search, state, more] = ["input", "[role=status]", "#more"].map((s) => section.querySelector(s));

async function unpacked(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

function pathsIn(buffer) {
  const [bytes, view, decoder] = [new Uint8Array(buffer), new DataView(buffer), new TextDecoder()];
  const paths = [];
  for (let start = 8; start < bytes.length; ) {
    const width = view.getUint32(start - 8, true);
    const end = start + width * view.getUint32(start - 4, true);
    for (let at = start + width; at < end; at++) bytes[at] += bytes[at - width];
    for (let at = start; at < end; at += width) {
      let last = at + width;
      while (last > at && !bytes[last - 1]) last--;
      paths.push(decoder.decode(bytes.subarray(at, last)));
    }
    start = end + 8;
  }
  return paths;
}

function readableSize(size) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  for (; size >= 999.5 && units.length > 1; size /= 1000) units.shift();
  return `${Number(size.toPrecision(3))} ${units[0]}`;
}

const withCommas = (count) => BigInt(count).toLocaleString("en");
const folded = (text) => text.normalize().toLowerCase();

async function start() {
  state.textContent = "Loading…";
  const paths = pathsIn(await (await unpacked("paths")).arrayBuffer());
  const { rounded, sizes, rows, kinds, names } = await (await unpacked("columns")).json();
  const [searched, searchedNames] = [paths.map(folded), names.map((pair) => folded(pair.join(" ")))];
  const keys = [
    (n) => paths[n],
    (n) => Number(sizes[n] ?? -1),
    (n) => Number(rows[n] ?? -1),
    (n) => names[kinds[n]][0],
    (n) => names[kinds[n]][1],
  ];
  const body = section.querySelector("tbody");
  const order = Array.from(paths.keys());
  let found = order;

  const said = (value, say) => (value === null ? "unknown" : (rounded && value >= 100 ? "≈ " : "") + say(value));

  function showMore() {
    for (const n of found.slice(body.rows.length, body.rows.length + PAGE)) {
      const row = body.insertRow();
      const size = said(sizes[n], (value) => readableSize(Number(value)));
      for (const text of [paths[n], size, said(rows[n], withCommas), ...names[kinds[n]]]) {
        row.insertCell().textContent = text;
      }
      row.cells[1].className = row.cells[2].className = "r";
      row.cells[1].title = said(sizes[n], (value) => `${withCommas(value)} bytes`);
    }
    more.hidden = body.rows.length === found.length;
  }

  function refresh() {
    const words = folded(search.value).split(" ").filter(Boolean);
    found = order.filter((n) => words.every((w) => searched[n].includes(w) || searchedNames[kinds[n]].includes(w)));
    body.replaceChildren();
    showMore();
    state.textContent = `${withCommas(found.length)} of ${withCommas(paths.length)} match`;
  }

  const headings = section.querySelectorAll("th");
  headings.forEach((heading, column) => {
    heading.onclick = () => {
      // Paths start from A, and the rest from the largest, which puts problems first.
      const was = heading.getAttribute("aria-sort");
      const sign = (was ? was === "descending" : column === 0) ? 1 : -1;
      const key = paths.map((_, n) => keys[column](n));
      order.sort((a, b) => sign * ((key[a] > key[b]) - (key[a] < key[b])) || a - b);
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      refresh();
    };
  });
  more.onclick = showMore;
  search.oninput = refresh;
  search.disabled = false;
  refresh();
}

start().catch((error) => {
  state.textContent = `This browser cannot show the list: ${error}`;
});
