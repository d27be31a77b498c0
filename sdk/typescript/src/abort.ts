const waiting = new WeakMap<AbortSignal, Set<() => void>>();

/** Calls `stop` when the signal aborts, until the returned function is called. Many calls may share a signal, and Node warns of over ten listeners. */
export function onAbort(signal: AbortSignal | undefined, stop: () => void): () => void {
  if (!signal) return () => {};
  if (signal.aborted) stop();
  const stops = waiting.get(signal) ?? new Set();
  if (!waiting.has(signal)) signal.addEventListener("abort", () => stops.forEach((each) => each()), { once: true });
  waiting.set(signal, stops.add(stop));
  return () => stops.delete(stop);
}

/** Stops waiting for work that knows of no signal. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const release = onAbort(signal, () => reject(signal?.reason));
    work.then(resolve, reject).finally(release);
  });
}
