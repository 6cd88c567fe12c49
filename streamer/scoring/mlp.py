"""The multilayer perceptron that maps a pair's inputs to the match weight of one kind of evidence, in log-odds.

Its parameters are one matrix. Column 0 is a linear unit that is added to the output, and the other columns are ReLU
units. There is a row for each input, then a row of biases, then a row with the ReLU units' output weights.
"""

import numpy as np

from streamer.arrays import Array
from streamer.arrays.types import FeatureMatrix, LogOdds

_BIAS_ROW = -2
_OUTPUT_ROW = -1


def run_forward_pass(parameters: Array, inputs: FeatureMatrix) -> tuple[LogOdds, Array]:
    """Return the match weight for each row of `inputs`, and the activations by unit and row."""
    activations = parameters[:_BIAS_ROW].T @ inputs.T
    activations += parameters[_BIAS_ROW, :, None]
    np.maximum(activations[1:], 0, out=activations[1:])
    return activations[0] + parameters[_OUTPUT_ROW, 1:] @ activations[1:], activations


def build_linear_mlp(coefficients: Array) -> Array:
    """Return the parameters of a linear function, with a ReLU unit of each input whose output weight is 0."""
    input_count = len(coefficients)
    parameters = np.zeros((input_count + 2, input_count + 1), np.float32)
    parameters[:_BIAS_ROW] = np.column_stack([coefficients, np.eye(input_count)])
    parameters[_BIAS_ROW, 1:] = -1
    return parameters


def insert_unused_inputs(parameters: Array, columns: range) -> Array:
    """Return the parameters of an equal MLP that also takes, and ignores, the inputs in `columns`."""
    return np.insert(parameters, [columns.start] * len(columns), 0, axis=0)


def shift_output(parameters: Array, offset: float) -> Array:
    """Return the parameters of an MLP whose match weights are greater by `offset`."""
    shifted_parameters = parameters.copy()
    shifted_parameters[_BIAS_ROW, 0] += offset
    return shifted_parameters


def compute_gradient(parameters: Array, inputs: FeatureMatrix, activations: Array, output_gradients: Array) -> Array:
    """Return the gradient of a loss with respect to `parameters`, given that with respect to each match weight."""
    output_row_gradient = np.concatenate([np.zeros(1, np.float32), activations[1:] @ output_gradients])
    unit_gradients = (activations > 0) * output_gradients  # By unit and row, before the output weights are applied.
    unit_gradients[0] = output_gradients
    output_weights = np.concatenate([np.ones(1, np.float32), parameters[_OUTPUT_ROW, 1:]])
    input_rows_gradient = (unit_gradients @ inputs).T * output_weights
    bias_row_gradient = unit_gradients.sum(1) * output_weights
    return np.vstack([input_rows_gradient, bias_row_gradient, output_row_gradient])
