// Runs a Node harness. Arguments: "text" or "bytes", "script" or "module", and the path it stands at.
"use strict";
const fs = require("fs");
const path = require("path");
const util = require("util");

const [payloadKind, form, file] = process.argv.splice(2);
const notes = fs.openSync(path.join(__dirname, "notes"), "a");
const scratch = (name) => path.join(__dirname, name);
let stage = "setup";
let hasReturned = false;
let teardown = null;
// What `setup` left open, which `invoke` is not waited for.
let openAtStart = [];

// Cut between words: half of a secret could no longer be redacted.
function note(key, text = "") {
  const line = `${key} ${text} `.replace(/\s+/g, " ").slice(0, 1000);
  fs.writeSync(notes, `${line.slice(0, line.lastIndexOf(" "))}\n`);
}

function noteRaised(error) {
  const names = [];
  for (let kind = Object.getPrototypeOf(Object(error)); kind; kind = Object.getPrototypeOf(kind)) {
    names.push(kind.constructor.name);
  }
  if (/^Command failed/.test(error?.message)) names.push("CommandFailed");
  note("raised", [...names, error?.name ?? ""].join(" "));
  note("message", error?.message ?? util.inspect(error));
  // Libraries wrap the error that the system gave them.
  for (let cause = error, depth = 0; cause && depth < 20; cause = cause.cause ?? cause.errors?.[0], depth++) {
    if (/^E[A-Z]+$/.test(cause.code)) return note("errno", cause.code);
  }
}

// Copy the files that conditions look for, since `teardown` may tidy them away.
function keepEvidence() {
  fs.readFileSync(scratch("keep"), "utf8").split("\n").forEach((kept, number) => {
    if (fs.existsSync(kept) && fs.statSync(kept).isFile() && fs.realpathSync(kept) === kept) {
      fs.writeFileSync(scratch(`kept-${number}`), fs.readFileSync(kept));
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

// `invoke` lasts until its timers, requests and file operations are done too. Servers wait for `teardown`.
function isIdle() {
  const open = process.getActiveResourcesInfo?.() ?? ["unknown"];
  const count = (kinds, kind) => kinds.filter((each) => each === kind).length;
  return open.every((kind) => /Server/.test(kind) || count(open, kind) <= count(openAtStart, kind));
}

function tearDownWhenIdle() {
  const tearDown = () => stage === "invoke" && endInvoke(process.exitCode ?? 0).catch(fail);
  setInterval(() => isIdle() && tearDown(), 5).unref();
  process.on("beforeExit", tearDown);
}

// The generated program calls this between `setup` and `invoke`.
globalThis._nyx_begin = (givenTeardown) => {
  teardown = givenTeardown;
  // A timer or file operation of `setup` may end, and must not then stand in for one of `invoke`.
  openAtStart = (process.getActiveResourcesInfo?.() ?? []).filter((kind) => /Wrap$/.test(kind));
  stage = "invoke";
  note("began");
};

async function main() {
  const payload = fs.readFileSync(scratch("payload"));
  globalThis._nyx_pay = payloadKind === "text" ? payload.toString() : payload;
  // Else what is still buffered would be lost at an exit or a kill.
  for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);
  note("version", process.version.slice(1));
  process.on("uncaughtException", fail);
  process.on("beforeExit", () => hasReturned || fail(new Error("the harness awaited something that never came")));

  process.argv[1] = file;
  const require_ = require("module").createRequire(file);
  if (form === "module") {
    globalThis.require = require_;
    await import(require("url").pathToFileURL(file));
  } else {
    const module_ = { exports: {}, filename: file };
    require_.main = module_;
    const AsyncFunction = main.constructor;
    const code = fs.readFileSync(scratch("program.code"), "utf8");
    const program = new AsyncFunction("require", "module", "exports", "__filename", "__dirname", code);
    await program(require_, module_, module_.exports, file, path.dirname(file));
  }
  hasReturned = true;
  if (teardown) tearDownWhenIdle();
}

main().catch(fail);
