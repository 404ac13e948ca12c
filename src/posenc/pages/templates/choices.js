// A pane with data-when="day=2 encoding=0" shows while those buttons are pressed.
{
  const chosen = {};
  const groups = document.querySelectorAll("[data-choice]");
  const show = () => {
    for (const group of groups) {
      for (const button of group.querySelectorAll("button")) {
        button.setAttribute("aria-pressed", button.value === chosen[group.dataset.choice]);
      }
    }
    for (const pane of document.querySelectorAll("[data-when]")) {
      const wanted = pane.dataset.when.split(" ").map((term) => term.split("="));
      pane.hidden = !wanted.every(([name, value]) => chosen[name] === value);
    }
  };
  for (const group of groups) {
    chosen[group.dataset.choice] = group.querySelector('[aria-pressed="true"]').value;
    group.hidden = false;
    for (const button of group.querySelectorAll("button")) {
      button.addEventListener("click", () => {
        chosen[group.dataset.choice] = button.value;
        show();
      });
    }
  }
  show();
}
