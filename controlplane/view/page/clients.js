// Rates and latencies as clients see them, beside those measured on servers. Each says where it comes from.

import { html, svg } from "./dom.js";
import { counted, number } from "./format.js";
import { swatch } from "./requests.js";

const TRACED = 60;
const ROWS_OF_OVERVIEW = 8;

const flavorName = (flavor) => (flavor === "server" ? "servers" : flavor);
const cells = (seen) =>
  [`${number(seen.per_second)}/s`, `${number(seen.p50_ms)} ms`, `${number(seen.p99_ms)} ms`].map((figure) =>
    html("td", {}, figure),
  );
const table = (first, rows) =>
  html(
    "table",
    { class: "clients" },
    html(
      "tr",
      {},
      [first, "Rate", "p50", "p99"].map((heading) => html("th", {}, heading)),
    ),
    rows,
  );
const measuredOver = (seen) => `${counted(seen.operations, "operation")} in ${number(seen.busy_s)} s`;

function compositeOf(view, key) {
  const [request, part] = key.split("/");
  return view.scene.requests.get(request)?.composites[part];
}

// What was measured on servers: of this composite or, failing that, of another with its template.
function onServers(view, key) {
  const { clients } = view.moment.load;
  const alike = (other) =>
    clients[other].flavors.server && compositeOf(view, other)?.template === compositeOf(view, key).template;
  const whose = [key, ...Object.keys(clients)].find(alike);
  return whose && { whose, seen: clients[whose].flavors.server };
}

function sparkline(view, key) {
  const moments = [...new Set([...view.past.slice(-TRACED), view.moment])];
  const rates = moments.map((moment) => moment.load.clients?.[key]?.now.per_second ?? 0);
  const [most, first] = [Math.max(...rates), Math.max(0, rates.findIndex(Boolean) - 1)];
  const span = view.moment.at - moments[first].at;
  if (!most || moments.length - first < 3) return null;
  const points = moments
    .slice(first)
    .map(
      (moment, i) =>
        `${(100 * (moment.at - moments[first].at)) / span},${10 - (9.5 * rates[first + i]) / most}`,
    );
  const area = svg("polygon", {
    points: `0,10 ${points.join(" ")} 100,10`,
    fill: view.run.colour(view.request.name),
  });
  return [
    svg("svg", { class: "spark", viewBox: "0 0 100 10", preserveAspectRatio: "none" }, area),
    html(
      "p",
      { class: "source" },
      `Its rate over the last ${number(Math.round(span / 1000))} s, from 0 to ${number(most)}/s`,
    ),
  ];
}

export function drawClients(view, key, { implementation, template }) {
  const seen = view.moment.load.clients?.[key];
  if (!seen) return null;
  const row = (label, figures, source) => [
    html("tr", {}, html("th", {}, label), cells(figures)),
    html("tr", { class: "source" }, html("td", { colspan: 4 }, source)),
  ];
  const busy = seen.now.per_second > 0;
  const earlier = Object.entries(seen.flavors).filter(([flavor]) => flavor !== implementation || !busy);
  const wanting = implementation !== "server" && !seen.flavors.server;
  const other = wanting && onServers(view, key);
  return [
    table("Its clients", [
      busy
        ? row(`On ${flavorName(implementation ?? "nothing")}`, seen.now, "now: the last 5 s")
        : row("Idle now", seen.now, "the latency of all its operations"),
      earlier.map(([flavor, figures]) =>
        row(`On ${flavorName(flavor)}`, figures, `when it ran there: ${measuredOver(figures)}`),
      ),
      other &&
        row("On servers", other.seen, `of ${other.whose}, under its own load: ${measuredOver(other.seen)}`),
    ]),
    wanting &&
      !other &&
      html("p", { class: "source" }, `On servers: not measured, since no ${template} has had clients there.`),
    sparkline(view, key),
  ];
}

// The composites of all requests that have clients now.
export function drawAllClients(view) {
  const busy = Object.entries(view.moment.load.clients ?? {}).filter(
    ([key, seen]) => seen.now.per_second && compositeOf(view, key),
  );
  const rows = busy
    .sort(([a], [b]) => a.localeCompare(b))
    .slice(0, ROWS_OF_OVERVIEW)
    .map(([key, seen]) => {
      const { implementation } = compositeOf(view, key);
      const other = implementation !== "server" && onServers(view, key);
      return [
        html("tr", {}, html("th", { colspan: 4, class: "tenant" }, swatch(view, key.split("/")[0]), key)),
        html(
          "tr",
          {},
          html("td", { class: "flavor" }, `on ${flavorName(implementation ?? "nothing")}`),
          cells(seen.now),
        ),
        other &&
          html(
            "tr",
            { class: "quiet" },
            html("td", { class: "flavor" }, `on servers${other.whose === key ? ", earlier" : "*"}`),
            cells(other.seen),
          ),
      ];
    });
  const borrowed = rows.flat().some((row) => row && row.firstChild.textContent.endsWith("*"));
  return (
    rows.length > 0 && [
      table("Clients, in the last 5 s", rows),
      borrowed &&
        html(
          "p",
          { class: "source" },
          "* Measured on another request of the same template, under its own load.",
        ),
      busy.length > rows.length && html("p", { class: "source" }, `and ${busy.length - rows.length} more`),
    ]
  );
}
