"""One logistic regression, as a script that imports only what it needs.

python sklearn_peer.py fit|predict TABLE MODEL
"""

import sys

import joblib
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def one_hot():
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )


def logistic(X, y):
    return make_pipeline(one_hot(), LogisticRegression(max_iter=1000)).fit(X, y)


if __name__ == "__main__":
    job, table, model = sys.argv[1:]
    X = pd.read_csv(table)
    y = X.pop("class")
    if job == "fit":
        joblib.dump(logistic(X, y), model)
    else:
        pd.DataFrame(joblib.load(model).predict_proba(X)).to_csv(sys.stdout)
