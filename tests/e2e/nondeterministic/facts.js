// Prints one line for each thing that differs from run to run.
const crypto = require("crypto");

console.log("random", Math.random());
console.log("crypto", crypto.randomBytes(16).toString("hex"), crypto.randomUUID());
console.log("time", new Date().toISOString());
setTimeout(() => console.log("later", Math.floor(Date.now() / 100)), 30);
