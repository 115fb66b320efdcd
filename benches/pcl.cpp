// PCL's spin images, FPFH and VFH for sparse.py. It reads points with normals as six floats each,
// writes the three as floats, and prints the least milliseconds of the first two.

#include <pcl/features/fpfh.h>
#include <pcl/features/spin_image.h>
#include <pcl/features/vfh.h>
#include <pcl/point_types.h>

#include <chrono>
#include <cstdio>

template <typename Output, typename Estimator>
double run(Estimator &estimator, std::FILE *out) {
    pcl::PointCloud<Output> features;
    double least = 1e9;
    for (int turn = 0; turn < 3; ++turn) {
        const auto start = std::chrono::steady_clock::now();
        estimator.compute(features);
        const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
        least = std::min(least, time.count());
    }
    for (const auto &feature : features) std::fwrite(feature.histogram, sizeof feature.histogram, 1, out);
    return least;
}

int main(int, char **paths) {
    using Point = pcl::PointXYZ;
    const auto points = std::make_shared<pcl::PointCloud<Point>>();
    const auto normals = std::make_shared<pcl::PointCloud<pcl::Normal>>();
    std::FILE *in = std::fopen(paths[1], "rb"), *out = std::fopen(paths[2], "wb");
    for (float v[6]; std::fread(v, sizeof v, 1, in);) {
        points->emplace_back(v[0], v[1], v[2]);
        normals->emplace_back(v[3], v[4], v[5]);
    }
    pcl::SpinImageEstimation<Point, pcl::Normal, pcl::Histogram<153>> spin(8);
    pcl::FPFHEstimation<Point, pcl::Normal> fpfh;
    pcl::VFHEstimation<Point, pcl::Normal> vfh;
    const auto feed = [&](auto &estimator) {
        estimator.setInputCloud(points);
        estimator.setInputNormals(normals);
    };
    feed(spin), feed(fpfh), feed(vfh);
    spin.setRadiusSearch(0.05);
    fpfh.setRadiusSearch(0.025);
    std::printf("%f ", run<pcl::Histogram<153>>(spin, out));
    std::printf("%f\n", run<pcl::FPFHSignature33>(fpfh, out));
    run<pcl::VFHSignature308>(vfh, out);
}
