// The GitHub action. The runner calls this twice: as the step, and at the job's end with what the step has saved.
const { spawn } = require("node:child_process");
const { randomUUID } = require("node:crypto");
const fs = require("node:fs");
const path = require("node:path");

const SECONDS_TO_COLLECT = 90; // a cancelled job has under five minutes, and `down` comes first
const input = (name) => (process.env[`INPUT_${name.toUpperCase()}`] ?? "").trim();

// `where` is GITHUB_STATE, GITHUB_ENV or GITHUB_OUTPUT.
function save(where, values) {
  const end = randomUUID();
  const lines = Object.entries(values).map(([name, value]) => `${name}<<${end}\n${value}\n${end}\n`);
  fs.appendFileSync(process.env[where], lines.join(""));
}

// Gives its stdout. The runner signals this process alone, so signals are passed on: the first
// makes Encamp stop in good order, and the second at once, which frees its lock for the post step.
function encamp(words, options = {}) {
  return new Promise((resolve, reject) => {
    const child = spawn("encamp", words, { stdio: ["ignore", "pipe", "inherit"], ...options });
    for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => child.kill("SIGINT"));
    let stdout = "";
    child.stdout.setEncoding("utf8").on("data", (text) => (stdout += text));
    child.on("error", (error) => reject(new Error(`cannot run encamp (${error.code}); install it in an earlier step`)));
    child.on("close", (status, signal) => {
      if (status === 0) resolve(stdout);
      else reject(new Error(`encamp ${words[0]} ended with ${status ?? signal}; the log above says why`));
    });
  });
}

// As Encamp finds it, so that later commands on this file mean this environment.
function locate(given) {
  const found = [path.join(given, "encamp.yaml"), path.join(given, "encamp.yml"), given].find(fs.existsSync);
  return found ? fs.realpathSync(found) : path.resolve(given);
}

async function up() {
  const file = locate(input("file") || ".");
  const name = `github-${process.env.GITHUB_RUN_ID}-${randomUUID().slice(0, 8)}`;
  save("GITHUB_STATE", { name, file }); // before anything is made
  save("GITHUB_ENV", { ENCAMP_ENV: name, ENCAMP_FILE: file });
  save("GITHUB_OUTPUT", { name });

  const variables = input("vars").split("\n").map((line) => line.trim()).filter(Boolean);
  const flags = [...variables.map((each) => `--var=${each}`), ...(input("ttl") ? [`--ttl=${input("ttl")}`] : [])];
  const { id, files } = JSON.parse(await encamp(["up", "--json", "-f", file, "-e", name, ...flags]));

  const { ansible: inventory, ...others } = files;
  const outputs = { id, inventory, ...others };
  const variable = (output) => `ENCAMP_${output.toUpperCase().replaceAll("-", "_")}`;
  save("GITHUB_OUTPUT", outputs);
  save("GITHUB_ENV", Object.fromEntries(Object.entries(outputs).map(([key, value]) => [variable(key), value])));
}

async function down(name, file) {
  if (input("artifacts")) {
    const limit = { timeout: SECONDS_TO_COLLECT * 1000, killSignal: "SIGKILL" };
    await encamp(["collect", "-e", name, "--", input("artifacts")], limit).catch((error) => {
      console.log(`::warning::Not all is collected: ${error.message}`);
    });
  }
  await encamp(["down", "-f", file, "-e", name]);
}

const { STATE_name: name, STATE_file: file } = process.env;
(name ? down(name, file) : up()).catch((error) => {
  console.log(`::error::${error.message}`);
  process.exitCode = 1;
});
