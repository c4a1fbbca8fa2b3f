from sklearn.utils.estimator_checks import parametrize_with_checks

import hgr


@parametrize_with_checks(
    [hgr.RenyiClassifier(), hgr.RenyiRegressor(), hgr.RenyiSelector(), hgr.RenyiSelector(k=1)]
)
def test_estimator_check(estimator, check):
    check(estimator)
