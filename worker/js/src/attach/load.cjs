module.exports = import("./agent.js");
