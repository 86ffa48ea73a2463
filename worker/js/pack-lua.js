// A package cannot reach outside its folder, so packing takes a copy of the Python worker's scripts.
import { cpSync, rmSync } from "node:fs";

const copy = new URL("lua", import.meta.url);
rmSync(copy, { recursive: true, force: true });
cpSync(new URL("../agent/stalldog_agent/lua", import.meta.url), copy, { recursive: true });
