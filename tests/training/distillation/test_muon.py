import pytest
import torch

from voicelex.training.distillation.muon import orthogonalize_matrix


@pytest.mark.parametrize("shape", [(20, 50), (50, 20)])
def test_orthogonalize_matrix_equalizes_singular_values_and_preserves_vectors(shape):
    torch.manual_seed(0)
    matrix = torch.randn(shape)
    left_vectors, _, right_vectors = torch.linalg.svd(matrix, full_matrices=False)
    singular_values = left_vectors.T @ orthogonalize_matrix(matrix) @ right_vectors.T
    torch.testing.assert_close(singular_values, 0.9 * torch.eye(20), atol=0.3, rtol=0)
