// Runs a Node harness. Arguments: "text" or "bytes", "script" or "module", and the path it stands at.
"use strict";
const fs = require("fs");
const Module = require("module");
const path = require("path");
const util = require("util");

const [payloadKind, form, file] = process.argv.splice(2);
const notes = fs.openSync(path.join(__dirname, "notes"), "a");
const scratch = (name) => path.join(__dirname, name);
let stage = "setup";
let hasReturned = false;
let teardown = null;
// What `setup` left open, which `invoke` is not waited for.
let openAtStart = new Set();

// Cut between words: half of a secret could no longer be redacted.
function note(key, text = "") {
  const line = `${key} ${text} `.replace(/\s+/g, " ").slice(0, 1000);
  fs.writeSync(notes, `${line.slice(0, line.lastIndexOf(" "))}\n`);
}

function namesOf(error) {
  const names = [];
  for (let kind = Object.getPrototypeOf(Object(error)); kind; kind = Object.getPrototypeOf(kind)) {
    names.push(kind.constructor.name);
  }
  if (/^Command failed/.test(error?.message)) names.push("CommandFailed");
  return [...names, error?.name ?? ""].join(" ");
}

// What an AggregateError holds, at any depth.
function members(error, depth = 0) {
  if (error?.name !== "AggregateError" || depth > 5) return depth ? [error] : [];
  return Array.from(error.errors ?? []).flatMap((inner) => members(inner, depth + 1));
}

function noteRaised(error) {
  note("raised", namesOf(error));
  for (const names of new Set(members(error).map(namesOf))) note("member", names);
  note("message", error?.message ?? util.inspect(error));
  // Libraries wrap the error that the system gave them.
  for (let cause = error, depth = 0; cause && depth < 20; cause = cause.cause ?? cause.errors?.[0], depth++) {
    if (/^E[A-Z]+$/.test(cause.code)) return note("errno", cause.code);
  }
}

// Copy the files that conditions look for, since `teardown` may tidy them away.
function keepEvidence() {
  fs.readFileSync(scratch("keep"), "utf8").split("\n").forEach((kept, number) => {
    try {
      if (!kept) return;
      if (fs.realpathSync(path.dirname(kept)) !== path.dirname(kept)) note("unkept", number);
      else if (fs.lstatSync(kept).isFile()) fs.writeFileSync(scratch(`kept-${number}`), fs.readFileSync(kept));
    } catch (error) {
      if (error.code !== "ENOENT" && error.code !== "ENOTDIR") note("unkept", number);
    }
  });
}

async function endInvoke(code) {
  stage = "teardown";
  note("stopped");
  note("code", code);
  if (teardown) {
    keepEvidence();
    await teardown();
  }
}

async function fail(error) {
  console.error(error);
  if (stage === "invoke") {
    noteRaised(error);
    await endInvoke(1).catch(console.error);
  }
  process.exit(1);
}

// `invoke` lasts while it keeps the event loop alive, which alone knows of work in the thread pool.
// Servers and what `setup` left open wait for `teardown`, so until then they must not keep it alive.
function tearDownWhenIdle() {
  const { Server } = require("net");
  const released = new Set();
  const release = () => {
    for (const handle of process._getActiveHandles()) {
      if (handle.unref && (handle instanceof Server || openAtStart.has(handle))) {
        handle.unref();
        released.add(handle);
      }
    }
  };
  const timer = setInterval(release, 5).unref();
  process.once("beforeExit", () => {
    clearInterval(timer);
    for (const handle of released) handle.ref();
    if (stage === "invoke") endInvoke(process.exitCode ?? 0).catch(fail);
  });
}

// The generated program calls this between `setup` and `invoke`.
globalThis._nyx_begin = (givenTeardown) => {
  teardown = givenTeardown;
  if (teardown) openAtStart = new Set(process._getActiveHandles());
  stage = "invoke";
  note("began");
};

// The generated program assigns to this what a call with the payload returned.
const unstarted = new Set();
Object.defineProperty(globalThis, "_nyx_result", {
  set(value) {
    if (!util.types.isGeneratorObject(value) || !Object.isExtensible(value)) return;
    unstarted.add(value);
    for (const name of ["next", "return", "throw"]) {
      const usual = value[name];
      const noting = (...given) => (unstarted.delete(value), usual.apply(value, given));
      Object.defineProperty(value, name, { value: noting, configurable: true, writable: true });
    }
  },
});
process.on("exit", (code) => {
  if (!code && unstarted.size) note("unrun", "a generator was never iterated, so its code did not run");
});

async function main() {
  const payload = fs.readFileSync(scratch("payload"));
  globalThis._nyx_pay = payloadKind === "text" ? payload.toString() : payload;
  // Else what is still buffered would be lost at an exit or a kill.
  for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);
  note("version", process.version.slice(1));
  note("interpreter", process.execPath);
  process.on("uncaughtException", fail);
  process.on("beforeExit", () => hasReturned || fail(new Error("the harness awaited something that never came")));

  process.argv[1] = file;
  const require_ = Module.createRequire(file);
  if (form === "module") {
    globalThis.require = require_;
    await import(require("url").pathToFileURL(file));
  } else {
    // Compiled as a module at that path, so that `import()` looks where `require` does.
    const wrapper = new Module(file);
    const code = fs.readFileSync(scratch("program.code"), "utf8");
    wrapper._compile(`module.exports = async function (require, module, exports) { ${code}\n}`, file);
    require_.main = { exports: {}, filename: file };
    await wrapper.exports(require_, require_.main, require_.main.exports);
  }
  hasReturned = true;
  if (teardown) tearDownWhenIdle();
}

main().catch(fail);
