"""Makes Postroad's use of anything deprecated an error, in every Python process that a test starts.

Python imports this module from PYTHONPATH. PYTHONWARNINGS would not do, as it cannot name a whole package.
"""

import warnings

for category in (DeprecationWarning, PendingDeprecationWarning):
    warnings.filterwarnings("error", category=category, module=r"postroad\.")
