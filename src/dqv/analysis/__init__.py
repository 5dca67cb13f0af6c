"""What an agent does and believes: evaluation, value bias, saliency and video."""
