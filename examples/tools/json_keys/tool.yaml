name: json_keys
description: List the top-level keys of a JSON file in the workspace.
parameters:
  type: object
  properties:
    path: {type: string, description: "the file, from the top of the workspace"}
  required: [path]
  additionalProperties: false
run: [node, main.mjs]
workspace: read
