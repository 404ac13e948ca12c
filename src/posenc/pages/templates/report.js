// Pointing at an encoding in a chart or its table fades the others in that section.
for (const section of document.querySelectorAll("section")) {
  const marks = section.querySelectorAll("svg [data-arm]");
  const light = (arm) => {
    for (const mark of marks) mark.classList.toggle("faded", !!arm && mark.dataset.arm !== arm);
  };
  section.addEventListener("pointerover", (event) => {
    light(event.target.closest("[data-arm]")?.dataset.arm);
  });
  section.addEventListener("mouseleave", () => light());
}
