// swift-tools-version:5.9
// Written by ortbuild.
import PackageDescription

let package = Package(
    name: "onnxruntime",
    platforms: [.iOS("$oldest")],
    products: [.library(name: "onnxruntime", targets: [$names])],
    targets: [
$targets
    ]
)
