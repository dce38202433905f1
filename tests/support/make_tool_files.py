"""Runs lm-evaluation-harness and Inspect offline, on mock models, and keeps their logs as fixtures.

    uv run --no-project --with lm-eval --with inspect-ai python tests/support/make_tool_files.py

`scores.json` gets what each tool reported. The results of promptfoo hold their own configuration, and came of

    npx promptfoo@0.118 eval -c CONFIG -o promptfoo.json -o promptfoo.jsonl --no-cache
"""

import json
import os
import random
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

OUT = Path(__file__).parents[1].resolve() / "fixtures" / "tools"
TOWNS = "Lima", "Oslo", "Bern", "Rome", "Baku", "Riga"
DOCS = [
    {
        "question": f"Question {n}?",
        "choices": [TOWNS[(n + k) % 6] + "!" * 9 * k for k in range(3)],
        "label": n % 3,
        "solution": f"Add them.\n#### {1000 + n}",
        "names": [f"{TOWNS[n]} City", TOWNS[n]],
    }
    for n in range(6)
]
EXACT = {"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}


def filtered(name, pattern):
    return {
        "name": name,
        "filter": [{"function": "regex", "regex_pattern": pattern}, {"function": "take_first"}],
    }


def partial_credit(doc, results):
    return {"acc": 0.25 + doc["label"] / 4}


def harness_tasks():
    choices = {
        "output_type": "multiple_choice",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
    }
    writing = {"output_type": "generate_until", "generation_kwargs": {"until": ["\n"]}}
    return {
        "choice": choices
        | {"metric_list": [{"metric": m} for m in ("acc", "acc_norm", "acc_mutual_info")]},
        "normed": choices | {"metric_list": [{"metric": "acc_norm"}]},
        "partial": choices
        | {"process_results": partial_credit, "metric_list": [{"metric": "acc"}]},
        "sums": writing
        | {
            "doc_to_target": "solution",
            "metric_list": [EXACT | {"regexes_to_ignore": [",", r"\$", "(?s).*#### ", r"\.$"]}],
            "filter_list": [
                filtered("strict", r"#### ([\d,.]+)"),
                filtered("flexible", r"([$\d,.]{2,})"),
            ],
        },
        "names": writing
        | {"doc_to_target": "names", "metric_list": [EXACT | {"ignore_case": True}]},
        "cloze": {
            "output_type": "loglikelihood",
            "doc_to_target": "{{names[1]}}",
            "metric_list": [{"metric": "perplexity"}, {"metric": "acc"}],
        },
        "wiki": {"output_type": "loglikelihood_rolling", "doc_to_target": "question"},
    }


def run_harness():
    import lm_eval
    from datasets import Dataset
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.loggers import EvaluationTracker
    from lm_eval.models.dummy import DummyLM

    class Scripted(DummyLM):
        def loglikelihood(self, requests, **_):
            return [(-random.uniform(1, 4), random.random() < 0.5) for _ in requests]

        def generate_until(self, requests, **_):
            sums = "#### 1000", "It is $1,001.", "So #### 1,002", "No idea", "It is 1004", "#### 77"
            names = "lima", "Oslo City", "Bern", "Paris", "BAKU", "Minsk"
            return [(sums if r.task_name == "sums" else names)[r.doc_id] for r in requests]

    common = {
        "test_split": "test",
        "doc_to_text": "question",
        "custom_dataset": lambda **_: {"test": Dataset.from_list(DOCS)},
    }
    tasks = [
        ConfigurableTask(config=common | own | {"task": name})
        for name, own in harness_tasks().items()
    ]
    tracker = EvaluationTracker(output_path="harness")
    tracker.general_config_tracker.log_experiment_args(
        "dummy", "pretrained=org/mock", None, None, False
    )
    results = lm_eval.simple_evaluate(Scripted(), tasks=tasks, bootstrap_iters=0)
    tracker.date_id = "2026-01-31T09-30-00.000000"
    for name, samples in results["samples"].items():
        tracker.save_results_samples(name, samples)
    shutil.copytree("harness/org__mock", OUT / "org__mock")
    return {
        task: {k: v for k, v in own.items() if isinstance(v, float)}
        for task, own in results["results"].items()
    }


def run_inspect():
    from inspect_ai import Epochs, Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.scorer import Score, accuracy, choice, includes, match, mean, scorer
    from inspect_ai.solver import multiple_choice

    def model(*replies):
        def reply(*_):
            output = ModelOutput.from_content("mockllm", random.choice(replies))
            return output.model_copy(
                update={"usage": ModelUsage(input_tokens=9, output_tokens=3, total_tokens=12)}
            )

        return get_model("mockllm/model", custom_outputs=reply, memoize=False)

    @scorer(metrics={"right": [accuracy()], "style": [mean()]})
    def rubric():
        async def score(state, target):
            return Score(
                value={"right": "C" if "Lima" in state.output.completion else "I", "style": 0.3}
            )

        return score

    quiz = [Sample(d["question"], choices=d["choices"], target="ABC"[d["label"]]) for d in DOCS[:4]]
    towns = [
        Sample(d["question"], target=["Lima", "Oslo"], id=f"t{n}") for n, d in enumerate(DOCS[:4])
    ]
    letters, names = ("ANSWER: A", "ANSWER: B", "Unsure"), ("It is Lima", "Oslo, I think", "Rome")
    runs = {
        "quiz.eval": (
            Task(quiz, solver=multiple_choice(), scorer=choice(), epochs=3, name="quiz"),
            letters,
        ),
        "towns.json": (Task(towns, scorer=[includes(), match(), rubric()], name="towns"), names),
        "best.eval": (Task(towns, scorer=includes(), epochs=Epochs(2, "max"), name="best"), names),
    }
    scores = {}
    for name, (task, replies) in runs.items():
        (log,) = eval(
            task,
            model=model(*replies),
            log_dir="logs",
            log_format=name.split(".")[1],
            display="none",
            max_connections=1,
        )
        log.eval.revision = log.eval.task_file = None
        shutil.copy(log.location, OUT / name)
        scores[name] = {s.name: next(iter(s.metrics.values())).value for s in log.results.scores}
    return scores


if __name__ == "__main__":
    shutil.rmtree(OUT / "org__mock", ignore_errors=True)
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        reported = run_harness() | run_inspect()
    (OUT / "scores.json").write_text(json.dumps(reported, indent=1) + "\n")
