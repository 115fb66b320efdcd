//! The ROS 1 messages of a camera, read into their ROS 2 counterparts.

use super::messages::{
    CameraInfo, CompressedImage, Extrinsics, Header, Image, RegionOfInterest, Rgbd, Time,
    Transform, TransformStamped,
};
use super::{Problem, name};

/// Little-endian fields with no padding, read from the front.
pub(crate) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], Problem> {
        let (first, rest) = self.0.split_first_chunk().ok_or("a message is too short")?;
        self.0 = rest;
        Ok(*first)
    }

    pub fn u16(&mut self) -> Result<u16, Problem> {
        self.take().map(u16::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Problem> {
        self.take().map(u64::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Problem> {
        self.take().map(u32::from_le_bytes)
    }

    pub fn f32(&mut self) -> Result<f32, Problem> {
        self.take().map(f32::from_le_bytes)
    }

    fn f64s<const N: usize>(&mut self) -> Result<[f64; N], Problem> {
        let mut values = [0.0; N];
        for value in &mut values {
            *value = f64::from_le_bytes(self.take()?);
        }
        Ok(values)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Problem> {
        let length = self.u32()? as usize;
        self.0.split_off(..length).ok_or_else(|| "a message is too short".into())
    }

    pub fn name(&mut self) -> Result<String, Problem> {
        self.bytes().map(name)
    }

    pub fn time(&mut self) -> Result<Time, Problem> {
        Ok(Time { sec: self.u32()? as i32, nanosec: self.u32()? })
    }

    pub fn header(&mut self) -> Result<Header, Problem> {
        let _sequence = self.u32()?;
        Ok(Header { stamp: self.time()?, frame_id: self.name()? })
    }

    pub fn image(&mut self) -> Result<Image, Problem> {
        Ok(Image {
            header: self.header()?,
            height: self.u32()?,
            width: self.u32()?,
            encoding: self.name()?,
            is_bigendian: self.take::<1>()?[0],
            step: self.u32()?,
            data: self.bytes()?.into(),
        })
    }

    pub fn compressed_image(&mut self) -> Result<CompressedImage, Problem> {
        Ok(CompressedImage {
            header: self.header()?,
            format: self.name()?,
            data: self.bytes()?.into(),
        })
    }

    pub fn camera_info(&mut self) -> Result<CameraInfo, Problem> {
        Ok(CameraInfo {
            header: self.header()?,
            height: self.u32()?,
            width: self.u32()?,
            distortion_model: self.name()?,
            d: (0..self.u32()?).map(|_| self.f64s().map(|[d]| d)).collect::<Result<_, _>>()?,
            k: self.f64s()?,
            r: self.f64s()?,
            p: self.f64s()?,
            binning_x: self.u32()?,
            binning_y: self.u32()?,
            roi: RegionOfInterest {
                x_offset: self.u32()?,
                y_offset: self.u32()?,
                height: self.u32()?,
                width: self.u32()?,
                do_rectify: self.take()? != [0],
            },
        })
    }

    pub fn rgbd(&mut self) -> Result<Rgbd, Problem> {
        Ok(Rgbd {
            header: self.header()?,
            rgb_camera_info: self.camera_info()?,
            depth_camera_info: self.camera_info()?,
            rgb: self.image()?,
            depth: self.image()?,
        })
    }

    pub fn extrinsics(&mut self) -> Result<Extrinsics, Problem> {
        self.header()?;
        Ok(Extrinsics { rotation: self.f64s()?, translation: self.f64s()? })
    }

    pub fn links(&mut self) -> Result<Vec<TransformStamped>, Problem> {
        let count = self.u32()?;
        let link = |_| {
            let (header, child_frame_id) = (self.header()?, self.name()?);
            Ok(TransformStamped { header, child_frame_id, transform: self.transform()? })
        };
        (0..count).map(link).collect()
    }

    pub fn transform(&mut self) -> Result<Transform, Problem> {
        Ok(Transform { translation: self.f64s()?, rotation: self.f64s()? })
    }
}
