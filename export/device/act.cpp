// Plays a tfq policy whose only input is a float32 `observation`.
// docs/guides/edge-deployment.md says how to build it.
//
//     echo "0 0 0.1 0" | ./act policy.onnx
//
// Each line in is an observation, and each line out is its action. Both are flat, with spaces between the numbers.

#include <onnxruntime_cxx_api.h>

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <limits>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

using Shape = std::vector<int64_t>;

Shape shape_of_one_observation(const Ort::Session& session) {
  const std::vector<std::string> names = session.GetInputNames();
  if (names != std::vector<std::string>{"observation"}) {
    std::string listed;
    for (const std::string& name : names) listed += (listed.empty() ? "" : ", ") + name;
    throw std::runtime_error("The only input must be `observation`, but this model takes: " + listed);
  }
  // `tensor` only points into `type`, so `type` cannot be a temporary.
  const Ort::TypeInfo type = session.GetInputTypeInfo(0);
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  if (tensor.GetElementType() != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) {
    throw std::runtime_error("This model's `observation` is not float32.");
  }
  Shape shape = tensor.GetShape();
  shape.at(0) = 1;  // The file leaves the number of rows open.
  return shape;
}

std::vector<float> read_observation(const std::string& line, const Shape& shape) {
  std::vector<float> numbers;
  std::istringstream words(line);
  for (std::string word; words >> word;) {
    char* rest = nullptr;
    numbers.push_back(std::strtof(word.c_str(), &rest));
    if (*rest != '\0') throw std::runtime_error("\"" + word + "\" is not a number.");
  }
  const size_t count = std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>());
  if (numbers.size() != count) {
    throw std::runtime_error("Expected " + std::to_string(count) + " numbers, but got " +
                             std::to_string(numbers.size()) + ".");
  }
  return numbers;
}

Ort::Value act(Ort::Session& session, std::vector<float> observation, const Shape& shape) {
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const auto input =
      Ort::Value::CreateTensor(memory, observation.data(), observation.size(), shape.data(), shape.size());
  const char* input_names[] = {"observation"};
  const char* output_names[] = {"action", "valid"};
  std::vector<Ort::Value> outputs = session.Run(Ort::RunOptions{}, input_names, &input, 1, output_names, 2);
  // The file cannot raise an error. It gives an action for any row, and only `valid` says whether to use it.
  if (!*outputs[1].GetTensorData<bool>()) {
    throw std::runtime_error("The observation is not valid: a number is NaN, infinite or too large.");
  }
  return std::move(outputs[0]);
}

template <typename Number>
void print_numbers(const Ort::Value& tensor) {
  const Number* numbers = tensor.GetTensorData<Number>();
  const size_t count = tensor.GetTensorTypeAndShapeInfo().GetElementCount();
  std::cout.precision(std::numeric_limits<Number>::max_digits10);
  for (size_t index = 0; index < count; ++index) std::cout << (index ? " " : "") << numbers[index];
  // Flushed, since the other end of a pipe may need this action to make the next observation.
  std::cout << std::endl;
}

void print_action(const Ort::Value& action) {
  switch (action.GetTensorTypeAndShapeInfo().GetElementType()) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: return print_numbers<int64_t>(action);
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return print_numbers<float>(action);
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE: return print_numbers<double>(action);
    default: throw std::runtime_error("This model's `action` is not int64, float32 or float64.");
  }
}

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: act POLICY.onnx < OBSERVATIONS\n";
    return 2;
  }
  std::string place = argv[1];
  try {
    Ort::Env environment;
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(1);  // Idle threads would keep a core busy between two actions.
    Ort::Session session(environment, argv[1], options);
    const Shape shape = shape_of_one_observation(session);
    size_t line_number = 0;
    for (std::string line; std::getline(std::cin, line);) {
      place = "Line " + std::to_string(++line_number);
      print_action(act(session, read_observation(line, shape), shape));
    }
  } catch (const std::exception& error) {
    std::cerr << place << ": " << error.what() << '\n';
    return 1;
  }
}
