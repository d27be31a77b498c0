// Reads valid JSON as text. JSON.parse would round large numbers and drop a
// repeated key, and a person would approve something other than what runs.

function* tokens(json) {
  const start = /["{}[\],:]|[^\s"{}[\],:]+/g;
  for (let found; (found = start.exec(json)); ) {
    if (found[0] === '"') {
      let end = start.lastIndex;
      while (end < json.length && json[end] !== '"') end += json[end] === "\\" ? 2 : 1;
      start.lastIndex = end + 1;
    }
    yield json.slice(found.index, start.lastIndex);
  }
}

const opens = (token) => token === "{" || token === "[";
const closes = (token) => token === "}" || token === "]";

/** Writes tokens on one line if that is short, or else on many. */
function layOut(list) {
  // Written again, a string loses the escapes that it did not need.
  const words = list.map((token) => (token[0] === '"' ? JSON.stringify(JSON.parse(token)) : token === ":" ? ": " : token));
  const line = words.map((word) => (word === "," ? ", " : word)).join("");
  if (line.length <= 80) return line;
  let depth = 0;
  const indent = () => `\n${"  ".repeat(Math.min(depth, 12))}`;
  return words.map((word, i) => {
    if (opens(word) && ++depth && !closes(words[i + 1])) return word + indent();
    if (closes(word) && depth-- && !opens(words[i - 1])) return indent() + word;
    return word === "," ? word + indent() : word;
  }).join("");
}

function member(name, list) {
  const isString = list.length === 1 && list[0][0] === '"';
  return { name, isString, text: isString ? JSON.parse(list[0]) : layOut(list) };
}

/** Lists an object's members as { name, text, isString }, in their order. Any other value is one member. */
export function members(json) {
  const list = [...tokens(json)];
  if (list[0] !== "{") return list.length > 0 ? [member("arguments", list)] : [];
  const found = [];
  for (let i = 1, from = 1, depth = 0; i < list.length; i++) {
    if (depth === 0 && i > from && (list[i] === "," || list[i] === "}")) {
      found.push(member(JSON.parse(list[from]), list.slice(from + 2, i)));
      from = i + 1;
    }
    depth += opens(list[i]) - closes(list[i]);
  }
  return found;
}
