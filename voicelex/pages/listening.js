// Runs the listening test. listening.html defines `MINUTES_PER_ROUND`, and `test`: its id, its rounds and each
// session's round ids.
const ANSWER_FILE_HEADER = { format: "voicelex-listening-answers", format_version: 2, test: test.id };

// The current listener's progress, or null on the start screen. These keys are persisted in localStorage:
//   listener      the listener's name, as first typed
//   rounds        the answers of each round in which every trial has one
//   drafts        the partial answers of the other rounds, by round id
//   sessionIndex  the index of the current session in `planSessions()`
//   roundIndex    the index of the displayed round in that session, or its length after the last round
//   unsaved       whether `rounds` changed since the last download
let state = null;

function formatCount(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

function showMessage(text) {
  getElement("message").textContent = text;
}

// Removes differences of case, spaces and leading zeros, as `_normalize_listener_name` in listening.py does.
function normalizeName(name) {
  const compactName = name.normalize("NFKC").toUpperCase().toLowerCase().replace(/\s/g, "");
  return compactName.replace(/(?<!\d)0+(?=\d)/g, "");
}

// Storage. If the browser denies access to localStorage, values last until the page is closed.

const fallbackStorage = new Map();

function getStorageKey(name) {
  return `voicelex/${test.id}/${name}`;
}

function loadValue(name) {
  if (fallbackStorage.has(name)) return fallbackStorage.get(name);
  try {
    return JSON.parse(localStorage.getItem(getStorageKey(name)));
  } catch {
    return null;
  }
}

function storeValue(name, value) {
  try {
    localStorage.setItem(getStorageKey(name), JSON.stringify(value));
    fallbackStorage.delete(name);
  } catch {
    fallbackStorage.set(name, value);
    getElement("unkept").hidden = false;
  }
}

function getStateName(listener) {
  return `listener/${normalizeName(listener)}`;
}

function loadState(listener) {
  return loadValue(getStateName(listener));
}

function storeState() {
  storeValue(getStateName(state.listener), state);
}

// Ordering. It depends only on the listener's name, so a reload or another browser reproduces it.

// 32-bit FNV-1a, salted with the test id.
function computeHash(text) {
  let hash = 0x811c9dc5;
  for (const byte of new TextEncoder().encode(`${text}/${test.id}`)) hash = Math.imul(hash ^ byte, 0x01000193);
  return hash >>> 0;
}

function shuffleIndices(indices, seed) {
  const getSortKey = (index) => computeHash(`${index}/${seed}/${normalizeName(state.listener)}`);
  return [...indices].sort((first, second) => getSortKey(first) - getSortKey(second));
}

// Returns each session's round ids, in this listener's order. Listener n starts at session n, so a few listeners
// cover them all.
function planSessions() {
  const name = normalizeName(state.listener);
  const listenerNumber = name.match(/\d{1,9}$/);
  const sessionCount = test.sessions.length;
  const offset = listenerNumber ? Number(listenerNumber[0]) + sessionCount - 1 : computeHash(name);
  return test.sessions.map((_, index) => shuffleIndices(test.sessions[(offset + index) % sessionCount], "rounds"));
}

function getSessionRoundIds() {
  return planSessions()[state.sessionIndex];
}

// Returns undefined after the last round of the session.
function getCurrentRound() {
  return test.rounds[getSessionRoundIds()[state.roundIndex]];
}

// Answers.

function findAnswers(roundId) {
  return state.rounds.find((round) => round.id === roundId);
}

function setAnswers(answers) {
  state.rounds = [...state.rounds.filter((round) => round.id !== answers.id), answers];
  delete state.drafts[answers.id];
}

// Rendering.

function renderPage() {
  stopPlayback();
  const round = state && getCurrentRound();
  getElement("start").hidden = Boolean(state);
  getElement("controls").hidden = !state;
  getElement("round").hidden = !round;
  getElement("done").hidden = !state || Boolean(round);
  if (!state) return;

  const isTestFinished = state.rounds.length === test.rounds.length;
  getElement("more").hidden = Boolean(round) || isTestFinished;
  getElement("previous").hidden = state.roundIndex === 0;
  getElement("save").classList.toggle("primary", !round);
  getElement("thanks").textContent = `That was the last round${isTestFinished ? "" : " of this session"}. Thank you.`;
  renderListener();
  if (round) renderRound(round);
  getElement(round ? "progress" : "thanks").focus({ preventScroll: true });
  scrollTo(0, 0);
}

function renderListener() {
  getElement("who").textContent = `Listener ${state.listener}, ${formatCount(state.rounds.length, "round")} finished.`;
}

function renderRound(round) {
  const roundCount = getSessionRoundIds().length;
  const remainingMinutes = MINUTES_PER_ROUND * (roundCount - state.roundIndex);
  getElement("progress").textContent =
    `Round ${state.roundIndex + 1} of ${roundCount}, about ${formatCount(remainingMinutes, "minute")} left`;
  Object.assign(getElement("bar"), { max: roundCount, value: state.roundIndex });

  for (const group of "AB") {
    const buttons = round[group].map((clipIndex, index) => createPlayButton(clipIndex, `${group}${index + 1}`));
    getElement(group).replaceChildren(...buttons);
  }

  const answers = findAnswers(round.id) ?? state.drafts[round.id] ?? { choices: [], description: "" };
  const trialRows = shuffleIndices(round.trials.keys(), round.id).map((trialIndex, position) =>
    createTrialRow(round, trialIndex, `Voice ${position + 1}`, answers.choices[trialIndex]));
  getElement("trials").replaceChildren(...trialRows);
  getElement("description").value = answers.description;
}

function createTrialRow(round, trialIndex, label, selectedGroup) {
  const row = createElement("div", { className: "trial", role: "group", ariaLabel: label });
  row.append(createPlayButton(round.trials[trialIndex], label));
  for (const group of "AB") {
    const radio = createElement("input", {
      type: "radio",
      name: `trial${trialIndex}`,
      value: group,
      required: true,
      checked: group === selectedGroup,
    });
    row.appendChild(createElement("label")).append(radio, group);
  }
  return row;
}

// Actions.

// Stores the answers in the form. In a draft, an unanswered trial has the choice "".
function recordAnswers() {
  const round = getCurrentRound();
  const answers = {
    id: round.id,
    choices: round.trials.map((_, trialIndex) => getElement("round").elements[`trial${trialIndex}`].value),
    description: getElement("description").value,
    modified_ms: Date.now(),
  };
  if (answers.choices.every(Boolean)) {
    setAnswers(answers);
    state.unsaved = true;
  } else {
    state.drafts[round.id] = answers;
  }
  storeState();
  renderListener();
}

// Resumes at the listener's first unanswered round. An imported round replaces a stored one if it is newer.
function startSession(listener, importedRounds = []) {
  state = loadState(listener) ?? { listener, rounds: [], drafts: {} };
  for (const round of importedRounds) {
    const storedRound = findAnswers(round.id);
    if (!storedRound || round.modified_ms > storedRound.modified_ms) setAnswers(round);
  }
  const isUnanswered = (roundId) => !findAnswers(roundId);
  state.sessionIndex = Math.max(planSessions().findIndex((roundIds) => roundIds.some(isUnanswered)), 0);
  const roundIds = getSessionRoundIds();
  storeValue("current", listener);
  showRound(roundIds.some(isUnanswered) ? roundIds.findIndex(isUnanswered) : roundIds.length);
  if (state.rounds.length) showMessage(`You have ${formatCount(state.rounds.length, "finished round")}.`);
}

function showRound(roundIndex) {
  state.roundIndex = roundIndex;
  storeState();
  renderPage();
  showMessage("");
}

function downloadAnswers() {
  if (!state.rounds.length) {
    showMessage("There is nothing to save yet. Choose a group for every voice first.");
    return;
  }
  // The timestamp makes a listener's file names unique and sortable.
  const timestamp = new Date().toISOString().slice(0, 19).replace(/[-:]/g, "");
  const fileName = `answers-${state.listener.replace(/[^\p{L}\p{N}]+/gu, "_")}-${timestamp}.json`;
  const answers = { ...ANSWER_FILE_HEADER, listener: state.listener, rounds: state.rounds };
  downloadText(fileName, JSON.stringify(answers, null, 1), "application/json");
  state.unsaved = false;
  storeState();

  let message = `Saved ${formatCount(state.rounds.length, "round")} to your downloads as ${fileName}.`;
  if (state.drafts[getCurrentRound()?.id]) {
    message += " The current round is not in it, because some voices have no group yet.";
  }
  showMessage(message);
  getElement("message").scrollIntoView({ block: "nearest" });
}

function isValidRoundAnswer(round) {
  const trials = Number.isInteger(round?.id) && test.rounds[round.id]?.trials;
  if (!trials || round.choices.length !== trials.length) return false;
  return round.choices.every((choice) => choice === "A" || choice === "B");
}

// Returns null unless `file` is a valid answer file of this test.
async function parseAnswerFile(file) {
  try {
    const answers = JSON.parse(await file.text());
    const hasHeader = Object.entries(ANSWER_FILE_HEADER).every(([key, value]) => answers[key] === value);
    const isValid = hasHeader && typeof answers.listener === "string" && answers.rounds.every(isValidRoundAnswer);
    return isValid ? answers : null;
  } catch {
    return null;
  }
}

// Event handlers.

getElement("begin").onsubmit = (event) => {
  event.preventDefault();
  startSession(getElement("listener").value.trim());
};
getElement("more").onclick = () => startSession(state.listener);
getElement("save").onclick = downloadAnswers;
getElement("round").oninput = recordAnswers;
getElement("round").onsubmit = (event) => event.preventDefault();  // Enter on a radio button submits its form.
getElement("previous").onclick = () => showRound(state.roundIndex - 1);
getElement("next").onclick = () => {
  if (getElement("round").reportValidity()) showRound(state.roundIndex + 1);
};
getElement("leave").onclick = () => {
  state = null;
  storeValue("current", null);
  renderPage();
  showMessage("");
  getElement("begin").reset();
  getElement("listener").focus();
};
getElement("earlier").onchange = async ({ target: fileInput }) => {
  const [file] = fileInput.files;
  if (!file) return;
  const answers = await parseAnswerFile(file);
  fileInput.value = "";
  if (answers) startSession(answers.listener, answers.rounds);
  else showMessage(`${file.name} is not an answers file of this listening test.`);
};

// Without this handler, two tabs would overwrite each other's rounds.
window.onstorage = ({ key }) => {
  if (!state || key !== getStorageKey(getStateName(state.listener))) return;
  state = loadState(state.listener) ?? state;
  renderPage();
};
window.onbeforeunload = (event) => {
  if (fallbackStorage.size && state?.unsaved) event.preventDefault();
};

history.scrollRestoration = "manual";
const lastListener = loadValue("current");
if (lastListener !== null) state = loadState(lastListener);
renderPage();
