//! Tensors whose rank is known only at run time, on burn's tensors of rank four.

use burn_tensor::{Device, Tensor, TensorData};

/// A result whose error says what in a graph cannot be trained.
pub(super) type Outcome<T> = Result<T, String>;

/// Beyond rank four, up to this, a tensor can only be reshaped, transposed and cut.
const MAX_RANK: usize = 6;
/// A product over this many terms is summed in parts, which a GPU runs side by side.
const LONG_SUM: usize = 4096;

/// An f32 tensor on the device.
#[derive(Clone)]
pub(super) struct Array {
    pub shape: Vec<usize>,
    /// With leading sides of 1 added, or the leading sides merged.
    pub tensor: Tensor<4>,
}

fn sides<const N: usize>(shape: &[usize]) -> [usize; N] {
    let mut sides = [1; N];
    for (from_end, &side) in shape.iter().rev().enumerate() {
        sides[(N - 1).saturating_sub(from_end)] *= side;
    }
    sides
}

/// `order`, after as many unmoved axes as make it `N` long.
fn padded_order<const N: usize>(order: &[usize]) -> [usize; N] {
    let added = N - order.len();
    std::array::from_fn(|axis| axis.checked_sub(added).map_or(axis, |own| order[own] + added))
}

impl Array {
    pub fn upload(values: Vec<f32>, shape: &[usize], device: &Device) -> Self {
        let tensor = Tensor::from_data(TensorData::new(values, sides::<4>(shape)), device);
        Self { shape: shape.into(), tensor }
    }

    /// The values of `tensor` in the given shape.
    pub fn shaped<const D: usize>(tensor: Tensor<D>, shape: &[usize]) -> Self {
        Self { shape: shape.into(), tensor: tensor.reshape(sides::<4>(shape)) }
    }

    /// The last `rank` axes of `tensor`.
    pub fn of_rank(tensor: Tensor<4>, rank: usize) -> Self {
        Self { shape: tensor.dims()[4 - rank..].into(), tensor }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// Applies something that keeps the shape.
    pub fn map(self, work: impl FnOnce(Tensor<4>) -> Tensor<4>) -> Self {
        Self { tensor: work(self.tensor), ..self }
    }

    /// How many axes of the tensor come before the array's own.
    pub fn padding(&self) -> Outcome<usize> {
        4usize.checked_sub(self.rank()).ok_or_else(|| "its input has more than four axes".into())
    }

    pub fn reshape(self, shape: &[usize]) -> Self {
        Self::shaped(self.tensor, shape)
    }

    pub fn transpose(self, order: &[usize]) -> Outcome<Self> {
        let shape: Vec<_> = order.iter().map(|&axis| self.shape[axis]).collect();
        match self.rank() {
            ..=4 => Ok(Self { shape, tensor: self.tensor.permute(padded_order::<4>(order)) }),
            5..=MAX_RANK => {
                let whole = self.tensor.reshape(sides::<MAX_RANK>(&self.shape));
                Ok(Self::shaped(whole.permute(padded_order::<MAX_RANK>(order)), &shape))
            }
            _ => Err(format!("its input has more than {MAX_RANK} axes")),
        }
    }

    /// The tensor, in a shape where `axis` stands alone, and that axis's place in it.
    fn around(self, axis: usize) -> (Tensor<4>, usize) {
        if let Ok(padding) = self.padding() {
            return (self.tensor, padding + axis);
        }
        let before = self.shape[..axis].iter().product();
        let after = self.shape[axis + 1..].iter().product();
        (self.tensor.reshape([1, before, self.shape[axis], after]), 2)
    }

    pub fn narrow(self, axis: usize, start: usize, length: usize) -> Self {
        let mut shape = self.shape.clone();
        shape[axis] = length;
        let (tensor, axis) = self.around(axis);
        Self::shaped(tensor.narrow(axis, start, length), &shape)
    }

    /// `parts` is not empty.
    pub fn concatenate(parts: Vec<Self>, axis: usize) -> Self {
        let mut shape = parts[0].shape.clone();
        shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        let (tensors, axes): (Vec<_>, Vec<_>) = parts.into_iter().map(|p| p.around(axis)).unzip();
        Self::shaped(Tensor::cat(tensors, axes[0]), &shape)
    }

    /// Combines two arrays element by element, with NumPy's broadcasting.
    pub fn zip(self, other: Self, work: fn(Tensor<4>, Tensor<4>) -> Tensor<4>) -> Outcome<Self> {
        if self.shape == other.shape {
            return Ok(self.map(|tensor| work(tensor, other.tensor)));
        }
        let rank = 4 - self.padding()?.min(other.padding()?);
        Ok(Self::of_rank(work(self.tensor, other.tensor), rank))
    }

    pub fn matmul(self, other: Self) -> Outcome<Self> {
        let rank = 4 - self.padding()?.min(other.padding()?);
        if self.rank() < 2 || other.rank() < 2 {
            return Err("it multiplies by a vector".into());
        }
        let [terms, columns] = other.shape[..] else {
            return Ok(Self::of_rank(self.tensor.matmul(other.tensor), rank));
        };
        let (rows, mut shape) = (self.size() / terms, self.shape);
        shape[rank - 1] = columns;
        let parts = if terms < LONG_SUM { 1 } else { 1 << terms.trailing_zeros().min(7) };
        let left = self.tensor.reshape([1, rows, parts, terms / parts]).swap_dims(1, 2);
        let product = left.matmul(other.tensor.reshape([1, parts, terms / parts, columns]));
        Ok(Self::shaped(if parts > 1 { product.sum_dim(1) } else { product }, &shape))
    }
}
