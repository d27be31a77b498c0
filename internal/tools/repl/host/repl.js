// Runs one call's code after another in the global scope. stream.go has the protocol.
// This is the body of a function, which is given require, and load for import().
'use strict';

// Code may declare any of these names for itself.
const { process, Buffer, Atomics, Error, JSON, String, console, encodeURIComponent, queueMicrotask, setImmediate } = globalThis;
const fs = require('node:fs');
const inspector = require('node:inspector');
const Module = require('node:module');
const url = require('node:url');
const util = require('node:util');
const vm = require('node:vm');
const { MessageChannel, Worker, receiveMessageOnPort } = require('node:worker_threads');

const setup = JSON.parse(process.env.MITTEN_REPL_SETUP);
delete process.env.MITTEN_REPL_SETUP;
delete process.env.MITTEN_REPL_HOST;
process.execArgv = [];
// A script's entry point is often guarded by require.main === module.
// Node takes the global back once this file has run.
require.main = globalThis.module;
process.nextTick(() => (globalThis.module = require.main));

// Node has no dup, so the private copies of the streams are opened anew.
const requests = fs.openSync('/proc/self/fd/0', fs.constants.O_RDONLY | fs.constants.O_NONBLOCK);
const stdout = fs.openSync('/proc/self/fd/1', 'w');
const stderr = fs.openSync('/proc/self/fd/2', 'w');
// The lowest free descriptor is 0, so that reading standard input ends at once.
fs.closeSync(0);
fs.openSync('/dev/null', 'r');
// Otherwise what does not fit in the pipe would wait in memory, and follow the reply.
for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);

const { writeSync } = fs;

function frame(fd, data) {
  writeSync(fd, Buffer.concat([Buffer.from(setup.mark + data.length.toString(16).padStart(4, '0')), data]));
}

function reply(fields) {
  const data = Buffer.from(JSON.stringify(fields));
  for (let at = 0; at < data.length; at += setup.frame) frame(stdout, data.subarray(at, at + setup.frame));
  frame(stderr, Buffer.alloc(0));
  frame(stdout, Buffer.alloc(0));
}

function clip(text) {
  if (text.length <= setup.text) return text;
  const half = setup.text / 2;
  return `${text.slice(0, half)}\n[... ${text.length - setup.text} characters omitted ...]\n${text.slice(-half)}`;
}

// Removes this file's frames, with those of Node that led to them or came from them.
function withoutHost(text) {
  return text.replace(/(\n +at .*node:.*)*\n +at .*(<mitten>|\[eval\]:).*?(\n +at .*(node:|<mitten>).*?)*(?=( \{|,)?$)/gm, '');
}

const show = (value) => withoutHost(util.inspect(value, { depth: 4, maxStringLength: setup.text }));

function describe(error, details, call) {
  if (!util.types.isNativeError(error) && !(error instanceof Error)) {
    return `Uncaught ${show(error)}\n    at ${call.name}:${details.lineNumber + 1}`;
  }
  let text = show(error);
  if (error.name === 'SyntaxError' && !text.includes('<call-')) {
    text += `\n    at ${call.name}:${details.lineNumber + 1}:${details.columnNumber + 1}`;
    if (text.includes('import statement')) text += '\nUse await import(…) or require(…).';
  }
  const line = text.match(`${call.name}:(\\d+)`)?.[1];
  const source = line && call.source.split('\n')[line - 1]?.trim();
  return source ? `${call.name}:${line}: ${source.slice(0, 200)}\n${text}` : text;
}

// thrown gives the fields of a reply for an exception.
function thrown(error, details, call) {
  const isError = util.types.isNativeError(error) || error instanceof Error;
  const [name, message] = isError ? [error.name, error.message] : ['Uncaught', show(error)];
  return { exception: clip(describe(error, details, call)), name: clip(String(name)), message: clip(String(message)) };
}

// The inspector's REPL mode is what lets let and const last beside a top-level await.
const session = new inspector.Session();
session.connect();

// The inspector answers with handles. Passing one to this function gets the value back.
let received;
let receiver;
globalThis.mittenReceive = (value) => { received = value; };
session.post('Runtime.evaluate', { expression: 'mittenReceive' }, (_, { result }) => { receiver = result.objectId; });
delete globalThis.mittenReceive;

function valueOf({ objectId, unserializableValue, value }) {
  session.post('Runtime.callFunctionOn', {
    objectId: receiver,
    functionDeclaration: 'function (value) { this(value) }',
    arguments: [{ objectId, unserializableValue, value }],
  });
  const result = received;
  received = undefined;
  return result;
}

function compiles(source) {
  try {
    new vm.Script(source);
    return true;
  } catch {
    return false;
  }
}

// As in Node's own REPL, {a: 1} is an object and not a block.
function asExpression(source) {
  return /^\s*\{/.test(source) && /\}\s*$/.test(source) && compiles(`async () => (${source})`) ? `(${source})` : source;
}

// stamps holds the user's own modules as they were when loaded. Once one is
// edited, all are forgotten, since the others may hold parts of the old one.
const stamps = new Map();
// ES modules cannot be forgotten, so each generation of them has URLs of its own.
const generation = new Int32Array(new SharedArrayBuffer(4));
let imported;

function stamp(fs, file) {
  try {
    const { ino, size, ctimeNs } = fs.statSync(file, { bigint: true });
    return `${ino} ${size} ${ctimeNs}`;
  } catch {
    return '';
  }
}

const { load: loadCommonJS } = Module.prototype;
Module.prototype.load = function (file) {
  if (!file.includes('/node_modules/') && !file.endsWith('.node')) stamps.set(file, stamp(fs, file));
  return loadCommonJS.call(this, file);
};

// These hooks run on a thread of Node's, which is started only for code that imports a file.
const hooks = `import fs from 'node:fs';
let port, generation;
export function initialize(data) { ({ port, generation } = data); }
export async function resolve(specifier, context, next) {
  const found = await next(specifier, context);
  if (!found.url.startsWith('file:') || found.url.includes('/node_modules/')) return found;
  const at = new URL(found.url);
  port.postMessage([at.href, (${stamp})(fs, at)]);
  if (Atomics.load(generation, 0) > 0) at.searchParams.set('edit', Atomics.load(generation, 0));
  return { ...found, url: at.href };
}`;

function importFresh(name, options) {
  if (!imported && Module.register && /^([./#]|file:)/.test(name)) {
    const { port1, port2 } = new MessageChannel();
    imported = port1;
    Module.register(`data:text/javascript,${encodeURIComponent(hooks)}`, { data: { port: port2, generation }, transferList: [port2] });
  }
  return load(name, options);
}

// refresh returns the files that have changed since they were loaded.
function refresh() {
  for (let next; imported && (next = receiveMessageOnPort(imported)); ) {
    const file = url.fileURLToPath(next.message[0]);
    if (!stamps.has(file)) stamps.set(file, next.message[1]);
  }
  const changed = [...stamps.keys()].filter((file) => stamp(fs, file) !== stamps.get(file));
  if (changed.length > 0) {
    for (const file of stamps.keys()) delete require.cache[file];
    stamps.clear();
    Atomics.add(generation, 0, 1);
  }
  return changed;
}

// pending counts the timers, children and requests that a script would wait for before it ends.
const pending = () => process.getActiveResourcesInfo().filter((kind) => /Timeout|FSReq|Process|Connect|TCPSocket|AddrInfo/.test(kind)).length;

// Node gives the inspector's scripts no import(), so a function with a name of the same length stands in.
Object.defineProperty(globalThis, '$mport', { value: importFresh });

function withImports(source) {
  const valid = (body) => compiles(`async () => {${body}\n}`);
  // Another reserved word does no harm in a string, in a comment or as a method's name. It breaks only a real import().
  return source.replace(/\bimport(?=\s*\()/g, (word, at) =>
    valid(source) && !valid(`${source.slice(0, at)}enum${source.slice(at + word.length)}`) ? '$mport' : word);
}

const INTERRUPTED = { name: 'Interrupted', exception: 'Interrupted. Code that was waiting goes on if its promise settles; repl:reset ends it.' };

// answered holds the number of the last call that has ended, for the reader's thread to see.
const answered = new Int32Array(new SharedArrayBuffer(4));
let current = null;

// setEnv returns what the variables were before.
function setEnv(variables) {
  const before = {};
  for (const name in variables) {
    before[name] = process.env[name];
    if (typeof variables[name] === 'string') process.env[name] = variables[name];
    else delete process.env[name];
  }
  return before;
}

function finish(call, fields) {
  if (current !== call) return;
  current = null;
  setEnv(call.env);
  session.post('Runtime.releaseObjectGroup', { objectGroup: 'call' });
  Atomics.store(answered, 0, call.number);
  reply({ ...fields, changed: [...call.changed, ...refresh()].slice(0, 5), pending: pending() > call.pending });
}

async function outcome(call, failure, answer) {
  if (failure) return /terminated/.test(failure.message) ? INTERRUPTED : { exception: failure.message };
  try {
    const details = answer.exceptionDetails;
    if (details) return thrown(valueOf(details.exception ?? answer.result), details, call);
    let value = valueOf(answer.result);
    // A script that ends with main() runs until that is done.
    if (util.types.isPromise(value)) {
      try {
        value = await value;
      } catch (error) {
        return thrown(error, { lineNumber: call.source.trimEnd().split('\n').length - 1, columnNumber: 0 }, call);
      }
    }
    return value === undefined ? {} : { value: clip(show(value)) };
  } catch (error) {
    return { exception: clip(`the result cannot be shown: ${withoutHost(String(error?.stack))}`) };
  }
}

function run(number, { code: source, env }) {
  const call = { number, source, name: `<call-${number}>`, changed: refresh(), pending: pending(), env: setEnv(env) };
  current = call;
  for (const fd of [stderr, stdout]) writeSync(fd, `${setup.mark}ffff`);
  const expression = `${withImports(asExpression(source))}\n//# sourceURL=${call.name}`;
  session.post('Runtime.evaluate', { expression, replMode: true, awaitPromise: true, objectGroup: 'call' }, (failure, answer) => {
    // A promise must get its handler within this turn, or its rejection would be printed too.
    queueMicrotask(async () => {
      if (current !== call) return;
      const fields = await outcome(call, failure, answer);
      // One turn of the loop lets what the code has queued print within its own call.
      setImmediate(() => finish(call, fields));
    });
  });
}

// read runs on a thread of its own, since code in an endless loop lets nothing else run on the main one.
function read() {
  const { parentPort, workerData: { requests, answered } } = require('node:worker_threads');
  const input = new (require('node:net').Socket)({ fd: requests, readable: true, writable: false });
  const main = new (require('node:inspector').Session)();
  main.connectToMainThread();
  let number = 0;
  let asked = null;
  const clocks = () => {
    const { user, system } = process.cpuUsage();
    return { cpu: (user + system) / 1000, wall: performance.now() };
  };
  require('node:readline').createInterface({ input }).on('line', (line) => {
    if (line) {
      asked = null;
      parentPort.postMessage({ number: ++number, line });
    } else if (Atomics.load(answered, 0) < number) {
      // Code that only waits is abandoned. Force ends whatever runs, even a reply, so it is not for a main
      // thread that is merely late: only for one that has computed, or been blocked, since it was asked.
      const now = clocks();
      asked ??= now;
      if (now.cpu - asked.cpu > 20 || now.wall - asked.wall > 700) {
        main.post('Runtime.terminateExecution');
        asked = now;
      }
      parentPort.postMessage({ number });
    }
  });
  parentPort.postMessage({ ready: true });
}

new Worker(`(${read})()`, { eval: true, workerData: { requests, answered }, execArgv: [] })
  .on('message', ({ ready, number, line }) => {
    if (ready) reply({});
    else if (line) run(number, JSON.parse(line));
    else if (current?.number === number) finish(current, INTERRUPTED);
  })
  .on('error', (error) => {
    console.error(error);
    process.exit(1);
  });

// The signal is meant for child processes, and a callback's error must not cost the state.
process.on('SIGINT', () => {});
process.on('uncaughtException', (error) => console.error(`Uncaught ${show(error)}`));
process.on('unhandledRejection', (error) => console.error(`Uncaught (in promise) ${show(error)}`));
