from .distortion import ImageDistortion as ImageDistortion
from .estimator import NeuralCommonFeatures as NeuralCommonFeatures
from .losses import CommonInformationLoss as CommonInformationLoss
from .losses import h_score as h_score
from .networks import BatchedMLP as BatchedMLP
from .patches import patch_views as patch_views
from .penalty import DependencePenalty as DependencePenalty
