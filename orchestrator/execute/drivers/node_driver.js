// Runs a Node harness. Arguments: "text" or "bytes", "script" or "module", and the path it stands at.
"use strict";
const fs = require("fs");
const path = require("path");
const util = require("util");

const [payloadKind, form, file] = process.argv.splice(2);
const notes = fs.openSync(path.join(__dirname, "notes"), "a");
const scratch = (name) => path.join(__dirname, name);
const note = (key, text = "") => fs.writeSync(notes, `${key} ${String(text).replace(/\s+/g, " ").slice(0, 600)}\n`);
let stage = "setup";
let hasFinished = false;

function noteRaised(error) {
  const names = [];
  for (let kind = Object.getPrototypeOf(Object(error)); kind; kind = Object.getPrototypeOf(kind)) {
    names.push(kind.constructor.name);
  }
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

function fail(error) {
  if (stage === "invoke") {
    note("stopped");
    noteRaised(error);
    note("code", 1);
    stage = "failed";
  }
  console.error(error);
  process.exitCode = 1;
}

function die(error) {
  fail(error);
  process.exit(1);
}

// What the generated program calls between its parts.
globalThis._nyx = {
  fail,
  begin() {
    stage = "invoke";
    note("began");
  },
  // With no teardown, `invoke` lasts until its callbacks and promises have run too.
  tearDown() {
    if (stage === "invoke") {
      note("stopped");
      note("code", process.exitCode ?? 0);
      stage = "teardown";
    }
    keepEvidence();
  },
};

async function main() {
  const payload = fs.readFileSync(scratch("payload"));
  globalThis._nyx_pay = payloadKind === "text" ? payload.toString() : payload;
  // Else what is still buffered would be lost at an exit or a kill.
  for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);
  note("version", process.version.slice(1));
  process.on("uncaughtException", die);
  process.on("beforeExit", () => hasFinished || die(new Error("the harness awaited something that never came")));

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
  hasFinished = true;
  if (stage === "failed") process.exit(1);
}

main().catch(die);
