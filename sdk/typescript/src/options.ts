/** Refuses what JavaScript would pass over: a misspelt `readOnly` or `dryRun` must not mean the opposite. */
export function checkOptions(options: unknown, method: string, known: string[]): void {
  if (typeof options !== "object" || options === null) throw new TypeError(`${method} takes an object of options: ${known.join(", ")}`);
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown !== undefined) throw new TypeError(`${method} has no option ${unknown}: it has ${known.join(", ")}`);
}
