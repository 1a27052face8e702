// Times Node from a JSON tree on disk to its first answer: node parse.js FILE PATH ROUNDS
// Prints the seconds that each round took in all, and in JSON.parse alone.
const { readFileSync } = require("node:fs");

const [file, path, rounds] = process.argv.slice(2);
const segments = path.split("/").slice(1);
for (let round = 0; round < Number(rounds); round++) {
  const began = performance.now();
  const text = readFileSync(file, "utf8");
  const read = performance.now();
  const tree = JSON.parse(text);
  const parsed = performance.now();
  if (segments.reduce((node, segment) => node?.[segment], tree) !== 1) {
    throw new Error(`${path} is not in the tree`);
  }
  console.log((performance.now() - began) / 1e3, (parsed - read) / 1e3);
}
