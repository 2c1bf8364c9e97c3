"""A 2019 module that has no successor. Importing it says where to go."""

from sagemaker_rl.compat.retired import retired_launcher

raise retired_launcher(__name__, "Intel Coach")
