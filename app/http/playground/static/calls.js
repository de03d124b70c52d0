// Writes the page's request as a command or a program. The key is never part of either.

const KEY_ADVICE = "# First set CASTWELL_API_KEY to your key.";

const quoted = text => `'${text.replaceAll("'", "'\\''")}'`;
const dataUrlHead = file => file.url.slice(0, file.url.indexOf(",") + 1);

/** `file` is the one in the body, if any. The call reads it from the working folder. */
export function asCurl(url, body, file, needsKey) {
  const key = needsKey ? ' -H "Authorization: Bearer $CASTWELL_API_KEY"' : "";
  const curl = `curl ${quoted(url)}${key} -H 'Content-Type: application/json'`;
  const json = JSON.stringify({...body, file: undefined});
  let command = `${curl} -d ${quoted(json)}`;
  if (file) {
    const head = quoted(`${json.slice(0, -1)},"file":"${dataUrlHead(file)}`);
    const content = `base64 < ${quoted(file.name)} | tr -d '\\n'`;
    command = `{ printf %s ${head}; ${content}; printf '"}'; } | ${curl} -d @-`;
  }
  return needsKey ? `${KEY_ADVICE}\n${command}` : command;
}

export function asPython(url, body, file, needsKey) {
  const values = Object.entries(body).map(([name, value]) => {
    return [name, value === true ? "True" : JSON.stringify(value)];
  });
  const fields = Object.fromEntries(values);
  const imports = ["import httpx"];
  if (file) {
    const content = `base64.b64encode(open(${JSON.stringify(file.name)}, "rb").read()).decode()`;
    fields.file = `${JSON.stringify(dataUrlHead(file))} + ${content}`;
    imports.unshift("import base64");
  }
  let headers = "";
  if (needsKey) {
    headers = ', headers={"Authorization": "Bearer " + os.environ["CASTWELL_API_KEY"]}';
    imports.unshift(KEY_ADVICE, "import os");
  }
  return [
    ...imports,
    "",
    "body = {",
    ...Object.entries(fields).map(([name, value]) => `    "${name}": ${value},`),
    "}",
    `print(httpx.post(${JSON.stringify(url)}, json=body${headers}, timeout=600).json())`,
  ].join("\n");
}
