"""Rows that depend on each other make no false finding, and lose no true one."""

import pickle
import zipfile

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import hgr
from hgr.cli.main import main
from hgr.prepare.inputs import prepare


@pytest.fixture
def random():
    return np.random.default_rng(0)


def noise(random, n, p=12):
    return pl.DataFrame(random.normal(size=(n, p)), [f"x{j}" for j in range(p)])


def related(frame, **options):
    return hgr.dependence(frame, **options).to_frame(significant=True).select("x", "y").rows()


@pytest.mark.parametrize("kind", ["survey", "whole", "shares"])
def test_weights_make_no_finding_at_any_scale(random, kind):
    frame, weights = noise(random, 1000), random.lognormal(size=1000)
    weights = {
        "survey": 1500 * weights,
        "whole": np.ceil(3 * weights),
        "shares": weights / weights.sum(),
    }[kind]
    frame = frame.with_columns(tied=pl.col("x0") / 2 + random.normal(size=1000))
    assert related(frame, weights=weights) == [("x0", "tied")]
    assert related(hgr.marginals(frame, weights=weights.clip(max=4 * weights.mean()))) == [
        ("x0", "tied")
    ]
    assert hgr.select(frame, "tied", weights=weights).columns == ["x0"]
    assert not hgr.select(frame, "x1", weights=weights).columns
    found, rescaled = (hgr.dependence(frame, weights=w) for w in (weights, weights * 7.3))
    assert_allclose(found.values, rescaled.values, atol=1e-6)


def test_weights_that_undo_a_biased_sample_give_the_populations_answer(random):
    x, y = random.normal(size=(2, 20_000))
    chance = np.where(x * y > 0, 0.4, 0.1)
    kept = random.random(20_000) < chance
    assert hgr.correlation(x[kept], y[kept]).value > 0.3
    assert hgr.correlation(x[kept], y[kept], weights=1 / chance[kept]).value < 0.05


def test_a_table_of_counts_keeps_its_evidence(random):
    rows = pl.DataFrame(random.integers(4, size=(20_000, 3)).astype(str), ["a", "b", "c"])
    rows = rows.with_columns(
        b=pl.when(pl.Series(random.random(20_000) < 0.05)).then("a").otherwise("b")
    )
    counted = hgr.dependence(rows.group_by("a", "b", "c").len(), weights="len")
    assert_allclose(counted.p_values, hgr.dependence(rows).p_values)
    assert counted.p_values[0, 1] < 1e-6 and not counted.notes
    cells = (
        rows.group_by("a", "b", "c").len().with_columns(share=random.random(64)).with_row_index()
    )
    found = hgr.dependence(cells, weights="len")
    assert found.pair("a", "b").p_value < 1e-6 and "index" in found.left_out


def test_repeats_are_weights_and_add_no_evidence(random):
    frame, copies = noise(random, 1000), 1 + (np.arange(1000) < 100)
    pasted = frame[np.arange(1000).repeat(copies)]
    found = hgr.dependence(pasted[random.permutation(1100)])
    assert not found.to_frame(significant=True).height and found.n[0, 1] == 1100
    assert "100 repeated rows" in found.notes[0]
    assert_allclose(found.p_values, hgr.dependence(frame, weights=copies).p_values)
    assert len(related(pasted, groups=False)) > 60
    renumbered = pasted.with_columns(key=pl.Series(random.permutation(1100)).cast(pl.String))
    assert not related(renumbered)


def test_rounded_measurements_and_empty_rows_repeat_by_chance(random):
    penguins = hgr.example()
    assert not hgr.correlation(penguins["bill_depth_mm"], penguins["flipper_length_mm"]).notes
    idle = noise(random, 1000).select(pl.all() * pl.Series(np.arange(1000) % 3 > 0))
    assert prepare(idle).sampling.copies is None


def states(random, rows=7):
    state = np.arange(48).repeat(rows)
    y = random.normal(size=48)[state] + 0.3 * random.normal(size=len(state))
    return noise(random, 48, 20)[state].with_columns(y=y), state


@pytest.mark.parametrize("form", ["unnamed", "named", "shuffled", "labels", "given"])
def test_one_random_number_a_state_predicts_nothing(random, form):
    frame, state = states(random)
    if form == "labels":
        frame = frame.with_columns((pl.exclude("y") > 0).cast(pl.String))
    elif form != "unnamed":
        frame = frame.with_columns(state=pl.Series(state).cast(pl.String))
    frame = frame[random.permutation(len(frame))] if form == "shuffled" else frame
    groups = "state" if form == "given" else None
    assert not hgr.select(frame, "y", groups=groups).columns
    assert not [pair for pair in related(frame, groups=groups) if "state" not in pair]
    assert hgr.select(frame, "y", groups=False).correlation > 0.3


def test_a_panel_has_the_evidence_of_one_row_a_unit(random):
    units = noise(random, 100, 4).with_columns(tied=pl.col("x0") / 2 + random.normal(size=100))
    panel = units[np.arange(100).repeat(random.integers(1, 9, 100))]
    found = hgr.dependence(panel.with_columns(visit=random.normal(size=len(panel))))
    alone = hgr.dependence(units)
    assert np.log(found.p_values[0, 4]) == pytest.approx(np.log(alone.p_values[0, 4]), rel=0.1)


@pytest.mark.parametrize("order", ["arrival", "sorted", "balanced"])
def test_a_shop_is_still_a_predictor(random, order):
    shop = random.integers(200, size=6000) if order != "balanced" else np.arange(6000) % 200
    shop = np.sort(shop) if order == "sorted" else shop
    frame = noise(random, 200, 3)[shop].with_columns(
        shop_id=pl.Series(shop).cast(pl.String),
        y=random.normal(size=200)[shop] + random.normal(size=6000),
    )
    found = hgr.select(frame, "y")
    assert found.columns == ["shop_id"] and found.correlation == pytest.approx(0.7, abs=0.07)


def test_walks_are_no_findings_but_trends_and_seasons_are(random):
    day = np.arange(900)
    frame = (
        noise(random, 900, 8)
        .select(pl.all().cum_sum())
        .with_columns(
            day=day,
            trend=day / 250 + random.normal(size=900),
            season=np.sin(day / 15) + random.normal(size=900),
        )
    )
    frame = frame.with_columns(echo=pl.col("x0") + 3 * random.normal(size=900))
    assert set(related(frame[random.permutation(900)])) - {("day", "echo")} == {
        ("x0", "echo"),
        ("day", "trend"),
        ("day", "season"),
    }
    assert not related(frame[:, :8]) and len(related(frame[:, :8], groups=False)) == 28
    assert not hgr.select(frame, "x1").columns
    found = hgr.select(frame, "trend")
    assert found.columns == ["day"] and found.correlation == pytest.approx(0.72, abs=0.05)


@pytest.mark.parametrize("dated", [True, False])
def test_time_is_found_beside_a_rising_column_and_in_dates_as_text(random, dated):
    frame = noise(random, 400, 6).select(pl.all().cum_sum())
    frame = frame.with_columns(total=random.exponential(size=400).cumsum())
    if dated:
        days = (np.datetime64("2020-01-01") + np.arange(400)).astype(str)
        frame = frame.with_columns(day=days)[random.permutation(400)]
    assert related(frame) == [("total", "day")] * dated
    assert not hgr.select(frame, "x0").columns


def test_long_walks_are_not_taken_for_seasons(random):
    days = np.datetime64("2020-01-01") + np.arange(1000)
    frame = noise(random, 1000, 300).select(pl.all().cum_sum()).with_columns(day=days)
    assert sum(map(prepare(frame).effects.series.is_walk, range(300))) >= 298


def test_a_table_sorted_by_its_classes_keeps_its_findings():
    penguins = hgr.example()
    assert {("species", "body_mass_g"), ("bill_depth_mm", "sex")} <= set(
        related(penguins.with_row_index())
    )


def test_a_copy_of_a_covariate_is_no_finding(random):
    age = random.integers(17, 90, 4000)
    y = (age - 50) ** 2 / 300 - 2 > random.logistic(size=4000)
    frame = pl.DataFrame({"age": age, "months": 12 * age, "y": y})
    assert hgr.scan(frame, "y", "age").values == [0]
    assert not hgr.select(frame, "y", covariates="age").columns
    copies = pl.DataFrame(age[:, None] + 3 * random.normal(size=(4000, 100)))
    assert (hgr.scan(copies, y, age).p_values < 0.05).mean() <= 0.1


@pytest.mark.parametrize("target", ["rare", "skewed"])
def test_long_tails_make_no_finding_beside_a_covariate(random, target):
    frame = pl.DataFrame(random.zipf(1.5, (2000, 60)).clip(max=300).astype(str))
    z, own = random.normal(size=(2, 2000))
    y = own > 2.05 if target == "rare" else np.exp(1.5 * own)
    assert np.nanmin(hgr.scan(frame, y, z).adjusted_p_values) > 0.05


def test_a_typo_is_left_out_and_a_heavy_tail_is_not(random):
    frame = noise(random, 3000, 3).with_columns(
        y=(pl.col("x0") + random.normal(size=3000) / 3).exp()
    )
    mistyped = frame.with_columns(frame["y"].clone().scatter(41, 9_999_999))
    found = hgr.select(mistyped, "y")
    assert found.correlation == hgr.select(frame.filter(np.arange(3000) != 41), "y").correlation
    assert "row 42" in found.notes[0]
    assert prepare(mistyped, "y", types={"y": "numeric"}).n == 3000
    assert all(prepare(frame, random.pareto(0.8, 3000)).n == 3000 for _ in range(30))


@pytest.mark.parametrize(("n", "truth", "labels"), [(50, 0.95, 5), (200, 0.15, 0)])
def test_the_interval_covers_near_one_and_near_zero(random, n, truth, labels):
    covered = 0
    for _ in range(200):
        if labels:
            x, other = random.integers(labels, size=(2, n)).astype(str)
            y = np.where(random.random(n) < truth, x, other)
        else:
            x, other = random.normal(size=(2, n))
            y = truth * x + (1 - truth**2) ** 0.5 * other
        lower, upper = hgr.correlation(x, y).interval
        covered += lower <= truth <= upper
    assert covered >= 186


def test_a_function_of_a_label_has_correlation_one(random):
    country = np.arange(142).repeat(12)
    found = hgr.correlation(
        country.astype(str), random.zipf(1.7, 142).clip(max=5)[country].astype(str)
    )
    assert found.value == pytest.approx(1) and found.interval[1] == 1


def patients(random, visits, headers):
    who = np.arange(200).repeat(visits)
    ill, age = random.random(200) < 0.4, random.integers(20, 90, 200)
    named = [
        [f"secret {i}" for i in who],
        [f"secret{i}@example.org" for i in who],
        5_551_230_000 + 37 * who,
    ]
    columns = {"age": age[who], "level": ill[who] + random.normal(size=len(who)), "ill": ill[who]}
    return pl.DataFrame(
        dict(zip(headers, named, strict=True)) | columns | {"w": random.integers(3, 40, len(who))}
    )


def contents(path):
    with zipfile.ZipFile(path) as archive:
        arrays = [np.load(archive.open(name)) for name in archive.namelist()]
    phones = 5_551_230_000 + 37 * np.arange(200)
    assert not any(np.isin(array, phones).sum() > 20 for array in arrays)
    return b"".join(array.tobytes() for array in arrays)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("headers", [("name", "email", "phone"), ("a", "b", "c")])
@pytest.mark.parametrize("visits", [1, 3, 6])
def test_no_file_names_a_person(random, tmp_path, visits, headers):
    frame, path = patients(random, visits, headers), tmp_path / "saved.hgr"
    frame, weights = (frame, "w") if visits == 1 else (frame.drop("w"), None)
    counts = hgr.marginals(frame, weights=weights)
    models = (
        hgr.select(frame, "ill", 3, weights=weights),
        hgr.fit_classifier(frame, "ill", weights=weights),
    )
    for saved in *models, counts, counts.schema:
        hgr.save(saved, path)
        assert b"secret" not in contents(path)
    assert b"secret" not in pickle.dumps(models[1])
    frame.write_csv(table := tmp_path / "patients.csv")
    page = tmp_path / "report.html"
    main(["report", str(table), "-t", "ill", "-o", str(page), *["--weights", "w"] * (visits == 1)])
    assert "secret" not in page.read_text()


def test_groups_reach_the_estimators_and_the_commands(random, tmp_path, capsys):
    frame, state = states(random)
    frame = frame.with_columns(pl.exclude("y") + 0.01 * pl.Series(random.normal(size=len(state))))
    order = random.permutation(len(state))
    frame, state = frame[order], state[order]
    views = [[f"x{j}" for j in range(10)], [f"x{j}" for j in range(10, 20)]]
    X, y = frame.drop("y"), frame["y"]
    assert hgr.RenyiSelector().fit(X, y).get_support().any()
    assert not hgr.RenyiSelector().fit(X, y, groups=state).get_support().any()
    for numeric in "smooth", "linear":
        features = hgr.CommonFeatures(1, views, numeric=numeric)
        assert features.fit(X).summary_.held_out.p_values[0] < 1e-4
        assert features.fit(X, groups=state).summary_.held_out.p_values[0] > 0.01
    frame.with_columns(where=state).write_csv(path := tmp_path / "states.csv")
    main(["select", str(path), "-t", "y", "--groups", "where"])
    assert "No column predicts" in capsys.readouterr().out
    with pytest.raises(hgr.InputError, match="at least 4 groups"):
        hgr.dependence(frame, groups=state % 3)


def test_a_code_for_missing_is_named(random):
    frame = noise(random, 500, 2)
    coded = frame.select(pl.when(pl.int_range(500) % 10 > 0).then(pl.all()).otherwise(-200))
    assert "-200 looks like a code" in hgr.dependence(coded).notes[0]
    assert not hgr.dependence(frame).notes


def test_a_fit_gives_little_effect_to_what_only_tells_the_units_apart(random):
    frame, _ = states(random)
    new = noise(random, 500, 20)
    careful, naive = (
        hgr.fit(frame, "y", groups=groups).predict(new).std() for groups in (None, False)
    )
    assert careful < 0.4 < naive


def test_a_rare_class_and_free_text_hide_no_predictor(random):
    frame = noise(random, 8000, 4)
    purpose = np.digitize(0.35 * frame["x0"] + random.normal(size=8000), [-1, 0, 0.8, 1.6])
    purpose[:10] = 9
    text = random.zipf(1.25, 8000).astype(str)
    found = hgr.select(frame.with_columns(title=text), purpose.astype(str))
    assert found.columns == ["x0"] and found.correlation == pytest.approx(0.32, abs=0.03)
