//! A result drawn over its colour image.

mod file;

use std::convert::Infallible;

use embedded_graphics::mono_font::MonoTextStyleBuilder;
use embedded_graphics::mono_font::iso_8859_15::FONT_7X13_BOLD as FONT;
use embedded_graphics::pixelcolor::Rgb888;
use embedded_graphics::prelude::*;
use embedded_graphics::primitives::{PrimitiveStyle, Rectangle};
use embedded_graphics::text::{Baseline, Text};
pub use file::save_picture;

use super::text::caption;
use crate::frame::ColorImage;
use crate::runtime::Recognition;

const PALETTE: [Rgb888; 6] = [
    Rgb888::new(255, 200, 40),
    Rgb888::new(70, 210, 255),
    Rgb888::new(130, 235, 110),
    Rgb888::new(255, 140, 200),
    Rgb888::new(255, 150, 80),
    Rgb888::new(190, 170, 255),
];

const SCENE: &str = "scene: ";
const METRES: &str = " m";

/// A PNG file of the frame with the scene's label, and each object's box, label and distance.
pub fn annotated_png(result: &Recognition) -> Vec<u8> {
    file::encode(&annotated(result), image::ImageFormat::Png)
}

/// The frame with the scene's label, and each object's box, label and distance.
pub fn annotated(result: &Recognition) -> ColorImage {
    let mut canvas = Canvas(result.frame.color().clone());
    let colored = || result.objects.iter().map(|o| (o, PALETTE[o.id as usize % PALETTE.len()]));
    for (object, color) in colored() {
        let rect = object.found.rect;
        let corner = Point::new(rect.x0 as i32, rect.y0 as i32);
        let outline = Rectangle::new(corner, Size::new(rect.width() as u32, rect.height() as u32));
        let Ok(()) = outline.into_styled(PrimitiveStyle::with_stroke(color, 2)).draw(&mut canvas);
    }
    for (object, color) in colored() {
        let (rect, distance) =
            (object.found.rect, glam::Vec3::from(object.found.position_m).length());
        let above =
            Point::new(rect.x0 as i32 - 1, rect.y0 as i32 - FONT.character_size.height as i32);
        canvas.write(&caption(&object.prediction), above, color);
        canvas.write(&format!("{distance:.2}{METRES}"), Point::new(above.x, rect.y1 as i32), color);
    }
    if let Some(scene) = &result.scene {
        canvas.write(
            &format!("{SCENE}{}", caption(&scene.prediction)),
            Point::new(4, 4),
            Rgb888::WHITE,
        );
    }
    canvas.0
}

/// Whether a picture holds, pixel for pixel, a piece of the text that [`annotated`] writes.
fn is_annotated(picture: &ColorImage) -> bool {
    let distances = PALETTE.into_iter().map(|color| (METRES, color));
    [(SCENE, Rgb888::WHITE)].into_iter().chain(distances).any(|(text, color)| {
        let Size { width, height } = FONT.character_size;
        let (width, height) = (width as usize * text.len(), height as usize);
        let mut piece = Canvas(ColorImage::from_fn(width, height, |_, _| Default::default()));
        piece.write(text, Point::zero(), color);
        let (picture, piece) = (picture.view(), piece.0.view());
        picture.windows(piece.dim()).into_iter().any(|window| window.iter().eq(piece))
    })
}

struct Canvas(ColorImage);

impl Canvas {
    /// Writes black on `color`, moved as far as it takes to stay in the picture.
    fn write(&mut self, text: &str, at: Point, color: Rgb888) {
        let style = MonoTextStyleBuilder::new().font(&FONT).text_color(Rgb888::BLACK);
        let style = style.background_color(color).build();
        let mut text = Text::with_baseline(text, at, style, Baseline::Top);
        let last = Point::zero() + self.size() - text.bounding_box().size;
        text.position = at.component_min(last).component_max(Point::zero());
        let Ok(_) = text.draw(self);
    }
}

impl OriginDimensions for Canvas {
    fn size(&self) -> Size {
        Size::new(self.0.width() as u32, self.0.height() as u32)
    }
}

impl DrawTarget for Canvas {
    type Color = Rgb888;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<Rgb888>>>(
        &mut self,
        pixels: I,
    ) -> Result<(), Infallible> {
        let bounds = self.bounding_box();
        for Pixel(at, color) in pixels.into_iter().filter(|pixel| bounds.contains(pixel.0)) {
            self.0[(at.x as usize, at.y as usize)] = [color.r(), color.g(), color.b()].into();
        }
        Ok(())
    }
}
