// A request's containers, with their load and the end of what they have printed.

import { html } from "./dom.js";
import { number, size } from "./format.js";
import { chip } from "./requests.js";
import { get, logsToken } from "./source.js";

const CONTAINERS_SHOWN = 16;
const LINES_SHOWN = 12;

let log = { of: null };

function meter(amounts, format) {
  if (!amounts) return html("td", {});
  const [used, limit] = amounts;
  const bar = html("i", {
    class: "meter",
    style: { "--share": `${Math.min(100, (100 * used) / (limit || 1))}%` },
  });
  return html("td", {}, `${format(used)} of ${format(limit)}`, bar);
}

export function drawContainers(view, key, containers) {
  if (!containers?.length) return null;
  const rows = containers
    .slice(0, CONTAINERS_SHOWN)
    .map(({ rank, host, state, restarts, last_exit: lastExit }) => {
      const usage = view.moment.load.containers?.[`${key}/${rank}`];
      const fate = html("td", { title: lastExit ?? undefined }, chip(state), restarts > 0 && ` ↻${restarts}`);
      return html(
        "tr",
        {},
        html("th", {}, `${rank}${host ? ` on ${host}` : ""}`),
        fate,
        meter(usage?.cpu, number),
        meter(usage?.mem, size),
      );
    });
  const more = containers.length - rows.length;
  return [
    html(
      "table",
      { class: "containers" },
      html(
        "tr",
        {},
        ["Rank", "State", "Cores", "Memory"].map((heading) => html("th", {}, heading)),
      ),
      rows,
    ),
    more > 0 && html("p", { class: "source" }, `and ${more} more`),
  ];
}

// What it fetches is drawn with the next update.
async function fetchMore(request) {
  const mine = log;
  mine.busy = true;
  try {
    const page = await get(
      `/v1/requests/${encodeURIComponent(request)}/logs?cursor=${mine.cursor}`,
      logsToken(),
      20_000,
    );
    const lines = page.entries.slice(-LINES_SHOWN).flatMap(({ composite, rank, text }) =>
      text
        .replace(/\n$/, "")
        .split("\n")
        .map((line) => `${composite}[${rank}] ${line.slice(0, 400)}`),
    );
    Object.assign(mine, {
      cursor: page.cursor,
      ended: page.ended,
      lines: [...mine.lines, ...lines].slice(-LINES_SHOWN),
    });
  } catch (error) {
    if (error.status === 401) sessionStorage.removeItem("logs");
  }
  mine.busy = false;
}

export function drawLogs({ run, request, position }) {
  if (!run.live || !Object.values(request.composites).some((composite) => composite.containers?.length))
    return null;
  const section = (...content) => html("section", {}, html("h3", {}, "Logs"), content);
  if (!logsToken())
    return section(
      html(
        "p",
        { class: "source" },
        "This address may not read logs. “hire page --logs” prints one that may.",
      ),
    );
  if (position !== null)
    return section(html("p", { class: "source" }, "Logs are shown only for the present."));
  const identity = `${request.name} ${request.live_at}`;
  if (log.of !== identity) log = { of: identity, cursor: "", lines: [] };
  if (!log.busy && !log.ended) fetchMore(request.name);
  return section(html("pre", { class: "log" }, log.lines.join("\n") || "Nothing yet."));
}
