"""Run the passes of many specs on one environment, and notice when that may have changed an answer."""
