"""The implementation of each `voicelex lise` action. Their arguments are defined in `lise`."""

import json
from pathlib import Path

import numpy as np

from voicelex.audio.source import format_path
from voicelex.checkpoint.provenance import add_provenance, hash_data_identity, validate_replacement
from voicelex.cli.options import Options, get_manifest_options, load_predictor
from voicelex.cli.output import print_error, print_path, print_table
from voicelex.corpus.in_memory import DescribedCorpus, describe_corpus
from voicelex.display import format_multiple_speakers_warning
from voicelex.encoders.features import stack_embeddings
from voicelex.errors import DataError
from voicelex.evaluation import verification
from voicelex.evaluation.decomposition import sweep_component_counts
from voicelex.lise import listening, plots
from voicelex.lise.comparison import compare_groups, explain_match
from voicelex.lise.decomposer import LISEDecomposer
from voicelex.lise.embedding_files import load_embeddings, save_new_array
from voicelex.lise.naming import fit_and_name_components, name_components, write_explorer
from voicelex.pages import PAGE_OUTPUT
from voicelex.predictor import AttributePredictor, get_engine

_MAX_PLOTTED_VOICES = 10


def run_fit(options: Options) -> None:
    """Fit a decomposer and save it. Its components are named only if the input is audio."""
    provenance = {"components": hash_data_identity(options.input)}
    validate_replacement(options.output, "lise", provenance)
    lise = LISEDecomposer(options.components, random_state=0)
    if options.sparsity is not None:
        lise.sparsity = options.sparsity
    if options.input.suffix == ".npy":
        lise.fit(load_embeddings(options.input))
    else:
        corpus = describe_corpus(load_predictor(options), options.input, **get_manifest_options(options))
        fit_and_name_components(lise, corpus.speaker_descriptions)
    directory = format_path(add_provenance(lise.to_checkpoint(), provenance).save(options.output))
    explained_fraction = lise.explained_variance_ratio_.sum()
    print(f"{directory}: {lise.n_components} components explain {explained_fraction:.0%} of the variance")


def run_transform(options: Options) -> None:
    """Print the component weights of each voice as JSON Lines."""
    _validate_plot_path(options)
    lise, labels, embeddings = _load_voice_embeddings(options)
    weights = lise.transform(embeddings)
    for label, voice_weights in zip(labels, weights.tolist(), strict=True):
        print(json.dumps({"audio": label, "weights": voice_weights}))
    if options.plot:
        weights_by_label = dict(zip(labels[:_MAX_PLOTTED_VOICES], weights, strict=False))
        plots.plot_weights(options.plot, weights_by_label, lise.component_names_)


def run_names(options: Options) -> None:
    """Print the stored component names or, given a corpus, names that are computed on it."""
    if options.input is None:
        lise = LISEDecomposer.from_pretrained(options.lise)
        variances = lise.explained_variance_ratio_
        stored_rows = [
            (number, f"{variances[number]:.1%}", name)
            for number, name in enumerate(_get_component_names(lise))
        ]
        print_table(["component", "variance", "name"], stored_rows)
        return

    _, corpus, weights = _decompose_corpus(options)
    computed_rows = [
        (component.number, component.name, " ".join(component.highest), " ".join(component.lowest))
        for component in name_components(weights, corpus.speaker_descriptions)
    ]
    print_table(["component", "name", "highest", "lowest"], computed_rows)


def run_explore(options: Options) -> None:
    """Write the explorer page for a corpus."""
    PAGE_OUTPUT.validate_path(Path(options.output))
    lise, corpus, weights = _decompose_corpus(options)
    components = name_components(weights, corpus.speaker_descriptions)
    page_path = write_explorer(
        options.output, components, weights, corpus.example_clips, stored_names=lise.component_names_
    )
    print_path(page_path)


def run_edit(options: Options) -> None:
    """Change component weights, and save the edited embeddings to a new file."""
    lise, _, embeddings = _load_voice_embeddings(options)
    save_new_array(options.output, lise.edit(embeddings, dict(options.set), relative=options.relative))
    print_path(options.output)


def run_match(options: Options) -> None:
    """Print the contribution of each component to the similarity of two voices."""
    _validate_plot_path(options)
    lise, labels, embeddings = _load_voice_embeddings(options)
    if len(embeddings) != 2:
        raise DataError(f"expected two voices, got {len(embeddings)}.")
    explanation = explain_match(lise, embeddings[0], embeddings[1])
    print(
        f"similarity {explanation.similarity:.2f}, of which {explanation.residual:.2f} is outside the "
        "components"
    )
    names = _get_component_names(lise)
    rows = [
        (match.number, f"{match.agreement:+.3f}", match.first, match.second, names[match.number])
        for match in explanation.components
    ]
    print_table(["component", "agreement", "first", "second", "name"], rows)
    if options.plot:
        weights_by_label = dict(zip(labels, lise.transform(embeddings), strict=True))
        plots.plot_weights(options.plot, weights_by_label, lise.component_names_)


def run_groups(options: Options) -> None:
    """Print each component's mean weight in each group of speakers, and how well it separates the groups."""
    _validate_plot_path(options)
    lise, corpus, weights = _decompose_corpus(options)
    differences = compare_groups(weights, _get_speaker_groups(corpus, options.by))
    groups = list(differences[0].means)
    names = _get_component_names(lise)
    rows = [
        (
            difference.number,
            *difference.means.values(),
            f"{difference.share:.0%}",
            f"{difference.p_value:.2g}",
            names[difference.number],
        )
        for difference in differences
    ]
    print_table(["component", *groups, "variance between", "p", "name"], rows)
    if options.plot:
        differences = sorted(differences, key=lambda difference: difference.number)
        means = {group: np.array([difference.means[group] for difference in differences]) for group in groups}
        plots.plot_weights(options.plot, means, lise.component_names_)


def run_verify(options: Options) -> None:
    """Print speaker verification metrics for the embeddings and for their LISE reconstructions."""
    lise, predictor = _load_models(options)
    embeddings, trials = _load_trials(options, predictor)
    reconstructions = lise.inverse_transform(lise.transform(embeddings))
    rows = []
    for name, vectors in (("raw", embeddings), ("LISE", reconstructions)):
        metrics = verification.verify(vectors, trials)
        rows.append((name, f"{metrics.eer:.2%}", f"{metrics.min_dcf:.3f}"))
    print(f"{len(trials.same)} trials, {trials.same.sum()} of one speaker")
    print_table(["embedding", "EER", "minDCF"], rows)


def run_sweep(options: Options) -> None:
    """Print the EER of each method for a range of component counts."""
    _validate_plot_path(options)
    predictor = load_predictor(options)
    training_embeddings = describe_corpus(
        predictor, options.training, **get_manifest_options(options)
    ).speaker_embeddings
    embeddings, trials = _load_trials(options, predictor)
    eers_by_method = sweep_component_counts(training_embeddings, embeddings, trials)
    rows = []
    for component_count in eers_by_method["raw"]:
        formatted_eers = [f"{eers[component_count]:.2%}" for eers in eers_by_method.values()]
        rows.append([component_count, *formatted_eers])
    print_table(["components", *eers_by_method], rows)
    if options.plot:
        plots.plot_sweep(options.plot, {"": eers_by_method})


def run_listen(options: Options) -> None:
    """Write a listening test and its answer key, and print instructions for running it."""
    PAGE_OUTPUT.validate_path(Path(options.output))
    lise, corpus, _ = _decompose_corpus(options)
    weights_by_method = listening.with_control(lise, corpus.speaker_embeddings)
    rounds = listening.design_rounds(weights_by_method, options.components, seed=options.seed)
    clips = list(corpus.example_clips.values())
    key_path = listening.write_listening_test(options.output, rounds, clips, minutes=options.minutes)
    print(
        f"Give listeners {format_path(options.output)} ({len(rounds)} rounds), and keep "
        f"{format_path(key_path)} from them."
    )
    session_count = len(listening.split_into_sessions(rounds, options.minutes))
    if session_count > 1:
        print(
            f"Number them from 1. With one session each, every {session_count} listeners cover all the "
            "rounds."
        )


def run_score(options: Options) -> None:
    """Print the listeners' accuracy overall, by component and by listener."""
    result = listening.score_answers(options.key, options.answers)
    overall_rows = [(method, _format_accuracy(accuracy)) for method, accuracy in result.overall.items()]
    print_table(["method", "accuracy"], overall_rows)
    print()

    component_rows = []
    for (method, component), accuracy in result.by_component.items():
        descriptions = "; ".join(result.descriptions.get((method, component), []))
        component_rows.append((method, component, _format_accuracy(accuracy), descriptions))
    print_table(["method", "component", "accuracy", "descriptions"], component_rows)
    print()

    listener_rows = [
        (method, listener, _format_accuracy(accuracy))
        for (method, listener), accuracy in result.by_listener.items()
    ]
    print_table(["method", "listener", "accuracy"], listener_rows)


def _validate_plot_path(options: Options) -> None:
    if options.plot:
        plots.PLOT_OUTPUT.validate_path(Path(options.plot))


def _format_accuracy(counts: tuple[int, int]) -> str:
    correct_count, total_count = counts
    return f"{correct_count / total_count:.0%} ({correct_count}/{total_count})"


def _load_models(options: Options) -> tuple[LISEDecomposer, AttributePredictor]:
    """Load the decomposer and the predictor, and check that they use the same encoder."""
    predictor = load_predictor(options)
    lise = LISEDecomposer.from_pretrained(options.lise, predictor=predictor)
    lise.validate_encoder(get_engine(predictor).encoder_fingerprint)
    return lise, predictor


def _decompose_corpus(options: Options) -> tuple[LISEDecomposer, DescribedCorpus, np.ndarray]:
    """Return the decomposer, the input corpus, and its weights, of shape (speakers, components)."""
    lise, predictor = _load_models(options)
    corpus = describe_corpus(predictor, options.input, **get_manifest_options(options))
    return lise, corpus, lise.transform(corpus.speaker_embeddings)


def _load_voice_embeddings(options: Options) -> tuple[LISEDecomposer, list[str], np.ndarray]:
    """Return the decomposer, a label for each voice, and embeddings of shape (voices, embedding_dim)."""
    if len(options.voices) == 1 and options.voices[0].endswith(".npy"):
        embeddings = load_embeddings(Path(options.voices[0]))
        labels = [f"row {index}" for index in range(len(embeddings))]
        return LISEDecomposer.from_pretrained(options.lise), labels, embeddings
    lise, predictor = _load_models(options)
    descriptions = predictor.describe_batch(options.voices)
    for path, description in zip(options.voices, descriptions, strict=True):
        if description.several_speakers:
            print_error(format_multiple_speakers_warning(format_path(path)))
    return lise, options.voices, lise.to_embeddings(descriptions)


def _load_trials(options: Options, predictor: AttributePredictor) -> tuple[np.ndarray, verification.Trials]:
    """Return the clip embeddings and the trials: those of `--trials`, or else all pairs of clips."""
    if options.trials:
        clips, trials = verification.read_trials(options.trials, options.input)
        return stack_embeddings(get_engine(predictor).encode_or_raise(clips)), trials
    corpus = describe_corpus(predictor, options.input, **get_manifest_options(options))
    speakers = [entry.speaker or entry.clip.name for entry in corpus.entries]
    return stack_embeddings(corpus.clip_features), verification.all_pairs(speakers)


def _get_speaker_groups(corpus: DescribedCorpus, column: str) -> list[object]:
    groups: list[object] = []
    for speaker, entry in corpus.example_entries.items():
        group = entry.columns.get(column)
        if group in (None, ""):
            raise DataError(
                f"speaker {speaker} has no value in the column {column!r}. Pass --by a column that names "
                "every speaker's group."
            )
        groups.append(group)
    return groups


def _get_component_names(lise: LISEDecomposer) -> list[str]:
    return lise.component_names_ or [""] * lise.n_components
