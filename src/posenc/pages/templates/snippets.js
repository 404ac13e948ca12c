// Where the browser keeps the clipboard from a page, the code is left selected.
for (const snippet of document.querySelectorAll(".snippet")) {
  const [button, code] = snippet.querySelectorAll("button, code");
  button.hidden = false;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
}
