from . import arrays as arrays
from . import kernels as kernels
from . import testing as testing
from .comparison import compare as compare
from .consequences import impact as impact
from .diagnostics import compute_ksd as compute_ksd
from .diagnostics import compute_scores as compute_scores
from .diagnostics import diagnose as diagnose
from .diagnostics import summary as summary
from .errors import KSDError as KSDError
from .errors import TraceMismatchError as TraceMismatchError
from .errors import UnsupportedModelError as UnsupportedModelError
from .plots import plot_cause as plot_cause
from .plots import plot_compare as plot_compare
from .plots import plot_impact as plot_impact
from .plots import plot_ksd as plot_ksd
from .plots import plot_ksd_evolution as plot_ksd_evolution
from .plots import plot_spectrum as plot_spectrum
from .plots import plot_witness as plot_witness
from .postprocess import spectrum as spectrum
from .postprocess import stein_mean as stein_mean
from .postprocess import stein_thin as stein_thin
from .postprocess import stein_weights as stein_weights
from .postprocess import witness as witness
from .refining import refine as refine

__version__: str
