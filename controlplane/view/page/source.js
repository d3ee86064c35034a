// Where moments come from: a controller that is polled, or a run inside the page.

import { byId } from "./dom.js";
import { History } from "./history.js";

const POLL_MS = 700;
const TIMEOUT_MS = 3000;
const MOST_MOMENTS = 4000;

export const hash = () => new URLSearchParams(location.hash.slice(1));

// The token that reads logs leaves the address at once, since an audience may see that.
export function logsToken() {
  const parameters = hash();
  if (parameters.has("logs")) {
    sessionStorage.setItem("logs", parameters.get("logs"));
    parameters.delete("logs");
    history.replaceState(null, "", `#${parameters}`);
  }
  return sessionStorage.getItem("logs");
}

// It rejects with an error that has the reply's `status`, if there was one.
export async function get(path, token, timeoutMs = TIMEOUT_MS) {
  const reply = await fetch(path, {
    headers: { Authorization: `Bearer ${token}` },
    signal: AbortSignal.timeout(timeoutMs),
  });
  if (!reply.ok) throw Object.assign(new Error(reply.statusText), { status: reply.status });
  return reply.json();
}

// Calls `update(history, problem)` whenever there is news. `problem` is null, or why there is none.
export async function follow(update) {
  if (byId("run")) {
    const { moments, ...about } = JSON.parse(byId("run").textContent);
    const run = new History(about);
    run.add(moments);
    return update(run, null);
  }
  let [run, timeline] = [null, ""];
  for (;;) {
    let problem = null;
    logsToken();
    try {
      const afresh = !run || run.moments.length > MOST_MOMENTS;
      const query = afresh ? "" : `?timeline=${timeline}&after=${run.moments.at(-1).number}`;
      const news = await get(
        `/v1/timeline${query}`,
        hash().get("token"),
        afresh ? 10 * TIMEOUT_MS : TIMEOUT_MS,
      );
      if (afresh || (news.cluster && JSON.stringify(news.cluster) !== JSON.stringify(run.cluster))) {
        run = new History({ cluster: news.cluster, live: true });
      }
      timeline = news.timeline;
      run.add(news.moments, news.present);
    } catch (error) {
      problem = error.status === 401 ? "refused" : "silent";
    }
    update(run, problem);
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}
