from . import nn as nn
from .common.local import local_common_information as local_common_information
from .common.wyner import wyner as wyner
from .core.marginals import Marginals as Marginals
from .core.schema import Schema as Schema
from .core.threads import set_threads as set_threads
from .errors import ConvergenceWarning as ConvergenceWarning
from .errors import InputError as InputError
from .errors import UnseenLevelWarning as UnseenLevelWarning
from .estimators.classifier import RenyiClassifier as RenyiClassifier
from .estimators.common_features import CommonFeatures as CommonFeatures
from .estimators.selector import RenyiSelector as RenyiSelector
from .genome.read import read_genotypes as read_genotypes
from .io.saved import load as load
from .io.saved import save as save
from .io.sources import marginals as marginals
from .io.tables import read_table as read_table
from .pairs.correlation import correlation as correlation
from .pairs.crosstab import crosstab as crosstab
from .pairs.matrix import dependence as dependence
from .pairs.modes import modes as modes
from .pairs.scan import scan as scan
from .renyi.gaussian import gaussian_minimum as gaussian_minimum
from .renyi.minimum import minimum_correlation as minimum_correlation
from .renyi.path import lasso_path as lasso_path
from .renyi.selection import select as select

__version__: str
