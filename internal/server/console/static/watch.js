// Follows the requests that wait, across restarts of the server and breaks in the network.

import { stream } from "./api.js";

// A connection that has died can look like a quiet one, so none is trusted for longer.
const renewAfter = 60_000;
const hiddenPause = 10_000;
const longestPause = 5000;

/** Waits, but no longer than until the tab is shown or hidden. */
function pause(ms) {
  return new Promise((resolve) => {
    document.addEventListener("visibilitychange", resolve, { signal: AbortSignal.timeout(ms) });
    setTimeout(resolve, ms);
  });
}

/** Calls changed(added, removed) for each change, and connected(boolean) each time that a stream begins or fails. */
export async function watchApprovals(changed, connected) {
  const known = new Set();
  for (let failures = 0; ; ) {
    const renew = new AbortController();
    const timer = setTimeout(() => renew.abort(), renewAfter);
    document.addEventListener("visibilitychange", () => renew.abort(), { signal: renew.signal });
    let first = true;
    try {
      for await (const { added, removed } of stream("WatchApprovals", {}, renew.signal)) {
        // The first message lists all that wait, so any other has gone meanwhile.
        const gone = first ? [...known].filter((id) => !added.some((request) => request.id === id)) : removed;
        const fresh = added.filter(({ id }) => !known.has(id));
        for (const id of gone) known.delete(id);
        for (const { id } of fresh) known.add(id);
        changed(fresh, gone);
        if (first) connected(true);
        [first, failures] = [false, 0];
        // A browser has six connections to a server, for all of its tabs: a hidden one holds none.
        if (document.hidden) break;
      }
    } catch {
      if (first || !renew.signal.aborted) {
        failures++;
        connected(false);
      }
    }
    clearTimeout(timer);
    renew.abort();
    await pause(document.hidden ? hiddenPause : Math.min(failures * 500, longestPause));
  }
}
