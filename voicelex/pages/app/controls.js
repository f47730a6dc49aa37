// The app's behavior in the browser. Gradio replaces elements freely, so the listeners are on the document.
const MIN_SEEKABLE_TURN_PIXELS = 24;
// Browsers tune these for calls, and they change the voice and the recording measures.
const MICROPHONE_OPTIONS = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
let recorder = null;

// Clip boxes.

// Passes a file to the box's upload button, as if the user had chosen it there.
function uploadFile(box, file) {
  const transfer = new DataTransfer();
  transfer.items.add(file);
  const input = box.querySelector("input[type=file]");
  input.files = transfer.files;
  input.dispatchEvent(new Event("change", { bubbles: true }));
}

async function startRecording(button) {
  const box = button.closest(".clip-box");
  const errorMessage = box.querySelector(".microphone-error");
  let stream;
  try {
    button.disabled = true;
    stream = await navigator.mediaDevices.getUserMedia({ audio: MICROPHONE_OPTIONS });
    errorMessage.hidden = true;
  } catch (error) {
    errorMessage.textContent = `The microphone is unavailable (${error.message}). Allow it in your browser, or choose a file.`;
    errorMessage.hidden = false;
    return;
  } finally {
    button.disabled = false;
  }
  pauseOtherPlayers(null);
  recorder = new MediaRecorder(stream);
  recorder.ondataavailable = ({ data }) => {
    stream.getTracks().forEach((track) => track.stop());
    button.textContent = "Record";
    const extension = data.type.match(/\/(\w+)/)?.[1] ?? "webm";
    uploadFile(box, new File([data], `recording.${extension}`));
  };
  recorder.start();
  button.textContent = "Stop";
}

function isRecording() {
  return recorder?.state === "recording";
}

// A new file replaces the Stop button, so a recording in progress must release the microphone first.
function discardRecording() {
  if (!isRecording()) return;
  recorder.ondataavailable = null;
  recorder.stream.getTracks().forEach((track) => track.stop());
  recorder.stop();
  document.querySelectorAll(".record").forEach((button) => { button.textContent = "Record"; });
}

// Without preventDefault, the browser opens a dropped file in a new tab. A drop anywhere goes to the visible box.
document.addEventListener("dragover", (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
});
document.addEventListener("drop", (event) => {
  const [file] = event.dataTransfer.files;
  if (!file) return;
  event.preventDefault();
  const box = [...document.querySelectorAll(".clip-box")].find((element) => element.offsetParent);
  if (box) uploadFile(box, file);
});
document.addEventListener("change", ({ target }) => {
  if (target.matches(".clip-box input[type=file]")) discardRecording();
}, true);

// Playback.

function pauseOtherPlayers(player) {
  for (const audio of document.querySelectorAll("audio")) {
    if (audio !== player) audio.pause();
  }
}

function getClipPlayer() {
  return document.querySelector("#clip audio");
}

function playClipFrom(seconds) {
  const player = getClipPlayer();
  player.currentTime = seconds;
  player.play().catch(() => {});  // The promise is rejected when another player interrupts this one.
}

// A narrow turn plays from its start, because a click cannot select a time within it.
function getClickedTime({ target, clientX }) {
  if (target.matches("i") && target.offsetWidth < MIN_SEEKABLE_TURN_PIXELS) return Number(target.dataset.start);
  const { left, width } = target.closest(".lane").getBoundingClientRect();
  return ((clientX - left) / width) * target.closest(".timeline").dataset.duration;
}

function updateTimeline() {
  const timeline = document.querySelector(".timeline");
  const player = getClipPlayer();
  if (!timeline || !player) return;
  timeline.style.setProperty("--position", `${(100 * player.currentTime) / timeline.dataset.duration}%`);
  timeline.querySelector(".toggle-playback").textContent = player.paused ? "Play" : "Pause";
}

// Media events do not bubble, so these listeners capture them.
document.addEventListener("play", ({ target }) => pauseOtherPlayers(target), true);
for (const type of ["play", "pause", "timeupdate"]) document.addEventListener(type, updateTimeline, true);

document.addEventListener("click", (event) => {
  const { target } = event;
  if (target.matches(".record")) {
    if (isRecording()) recorder.stop();
    else startRecording(target);
  } else if (target.matches(".remove")) {
    discardRecording();
  } else if (target.matches(".toggle-playback")) {
    const player = getClipPlayer();
    if (player.paused) player.play().catch(() => {});
    else player.pause();
  } else if (target.matches("button[data-start]")) {
    playClipFrom(Number(target.dataset.start));
  } else if (target.closest(".lane")) {
    playClipFrom(getClickedTime(event));
  }
});
