"""Data for the notebooks: three classifiers guess the module that a docstring comes from."""

import ast
import sysconfig
from pathlib import Path

import polars as pl
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

MODULES = "asyncio", "email", "http", "logging", "unittest", "urllib"


def docstrings():
    root = Path(sysconfig.get_path("stdlib"))
    rows = [
        (" ".join(text.split())[:300], module)
        for module in MODULES
        for path in sorted((root / module).glob("*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.FunctionDef) and (text := ast.get_docstring(node))
    ]
    texts = pl.DataFrame(rows, ["text", "truth"], orient="row").unique("text", maintain_order=True)
    return texts.sample(fraction=1, shuffle=True, seed=0).with_row_index("case_id")


def answered():
    """Return each classifier's probabilities for the 800 texts that none was trained on."""
    texts = docstrings().with_columns(pl.col("case_id").cast(pl.String))
    cases, training = texts.head(800), texts.slice(800)
    models = {
        "bayes": make_pipeline(CountVectorizer(), MultinomialNB(alpha=0.1)),
        "logistic": make_pipeline(TfidfVectorizer(), LogisticRegression()),
        "neighbours": make_pipeline(TfidfVectorizer(stop_words="english"), KNeighborsClassifier()),
    }
    runs = []
    for seed, (name, model) in enumerate(models.items()):
        own = training.sample(fraction=0.7, seed=seed)
        predicted = model.fit(own["text"], own["truth"]).predict_proba(cases["text"])
        by_class = pl.DataFrame(predicted.round(4), model.classes_.tolist(), orient="row")
        as_json = by_class.to_struct().struct.json_encode()
        runs.append(cases.with_columns(source=pl.lit(name), probabilities=as_json))
    return pl.concat(runs)
