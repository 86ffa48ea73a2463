// plain.cjs as an ES module with its library named in the source, which is what a bundler needs.
import * as library from "bullmq5";
import serve from "./plain.cjs";

serve(library);
